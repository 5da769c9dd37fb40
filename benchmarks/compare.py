"""How right and how fast `compare` is: the figures in docs/comparing-method.md.

python benchmarks/compare.py [planted] [levels] [defaults] [tail] [tail_of_rates]
                             [judgements] [speed] [memory]

Run nothing else during `speed`. It needs GRAMFOLD_RELEASE, the folder `src` of commit c3553e5.
"""

import lzma
import os
import shutil
import sys
import tarfile
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from measure import measure
from scipy.linalg import orthogonal_procrustes
from scipy.stats import false_discovery_control, spearmanr
from setting import DATA, WORK
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score

import gramfold

RECIPE = "refined"
FOLDER = WORK / "compare"
STORE = FOLDER / "models.zarr"
SHARES = {"a tenth": 0.1, "a quarter": 0.25, "half": 0.5}
PLANTED = 300  # words of each kind
DESIGNS = ["halves", "period", "few large", "few small"]
DRAWS, SAMPLED_WORDS, LEAST_USES = 5, 1000, 20
SEEDS = 4
HALVES, NULL_SETS = 8, 200
AXES = {
    " or ".join(poles): poles
    for poles in [("war", "peace"), ("men", "women"), ("foreign", "domestic"), ("past", "future")]
}


def build(name, corpus, **overrides):
    settings = {"dim": 100, "tokenizer": "whitespace"} | overrides
    return gramfold.build(corpus, STORE, RECIPE, name=name, overwrite=True, **settings)


def wiki_lines(part):
    with lzma.open(DATA / "wiki" / f"part-{part}.txt.xz", "rt", encoding="utf-8") as text:
        return text.read().split("\n")[:-1]


def written(name, lines):
    path = FOLDER / f"{name}.txt"
    content = "".join(f"{line}\n" for line in lines).encode()
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)
    return path


def procrustes(first, second):
    """The usual method: the cosine distance of each word in two models, one turned to the other."""
    vectors = [model.to_pandas() for model in (first, second)]
    words = vectors[0].index.intersection(vectors[1].index)
    left, right = (each.loc[words].to_numpy() for each in vectors)
    left, right = (each - each.mean(axis=0) for each in (left, right))
    left, right = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (left, right))
    turned = left @ orthogonal_procrustes(left, right)[0]
    return pd.Series(1 - (turned * right).sum(axis=1), words)


class Planting:
    """The lines of Wikipedia's first part in two random groups, whose second can be altered."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        lines = wiki_lines(1)
        self.ids, self.words = pd.factorize(np.array(" \n ".join(lines).split(" "), object))
        line_end = list(self.words).index("\n")
        self.is_second = self.random.random(len(lines)) < 0.5
        places = np.flatnonzero(self.is_second[np.cumsum(self.ids == line_end)])
        self.places = pd.Series(places).groupby(self.ids[places]).indices
        self.second = places
        self.counts = np.bincount(self.ids)
        middling = np.flatnonzero((self.counts >= 100) & (self.counts <= 1000))
        self.untouched = self.random.permutation(middling).tolist()
        self.words = np.append(self.words, "<removed>")

    def uses(self, word):
        return self.random.permutation(self.second[self.places[word]])

    def remove(self, share):
        """An untouched word loses a share of its uses in the second group."""
        word = self.untouched.pop()
        uses = self.uses(word)
        self.ids[uses[: (lost := round(share * len(uses)))]] = len(self.words) - 1
        return word, lost

    def replace(self, share):
        """And it gets as many uses of another word."""
        word, lost = self.remove(share)
        donor = next(each for each in self.untouched if len(self.places[each]) >= lost)
        self.untouched.remove(donor)
        self.ids[self.uses(donor)[:lost]] = word
        return word

    def groups(self, name):
        lines = np.array(" ".join(self.words[self.ids]).split(" \n "), object)
        halves = {"first": lines[~self.is_second], "second": lines[self.is_second]}
        return {group: written(f"{name}-{group}", half) for group, half in halves.items()}


def planted():
    text = Planting(seed=2)  # the weight of the contexts was chosen with seed 0
    kinds = {kind: [text.replace(s) for _ in range(PLANTED)] for kind, s in SHARES.items()}
    kinds["only rarer"] = [text.remove(0.75)[0] for _ in range(PLANTED)]
    groups, unchanged = text.groups("planted"), text.words[text.untouched]
    model = build("planted", list(groups.values()))
    found = gramfold.compare(model, groups, unit="line").to_pandas().set_index("word")
    halves = [build(f"planted-{name}", path) for name, path in groups.items()]
    methods = {name: found[name] for name in ("change", "relative_change")}
    for method, scores in (methods | {"Procrustes": procrustes(*halves)}).items():
        normal = scores.reindex(unchanged).dropna()
        for kind, words in kinds.items():
            altered = scores.reindex(text.words[words]).dropna()
            area = roc_auc_score([0] * len(normal) + [1] * len(altered), [*normal, *altered])
            print(f"{method}, {kind}: area under the curve {area:.3f} ({len(altered)} words)")
        bias = spearmanr(normal, found["uses"].reindex(normal.index), nan_policy="omit").statistic
        print(f"{method}, unchanged words: Spearman's correlation with frequency {bias:.3f}")
    named = {kind: text.words[words] for kind, words in kinds.items()} | {"unchanged": unchanged}
    for kind, words in named.items():
        rows = found.reindex(words).dropna(subset="p")
        alarms = f"p ≤ .05 for {(rows.p <= 0.05).mean():.1%}, q for {(rows.q <= 0.05).mean():.1%}"
        print(f"{kind}: {alarms} of {len(rows):,} words")

    text = Planting(seed=1)
    word = text.words[text.replace(0.75)]
    others = text.words[text.untouched[:4999]]
    found = gramfold.compare(model, text.groups("lone"), [word, *others], "line").to_pandas()
    print(f"one changed word, {word}, among {len(found):,}:\n{found.head(3).iloc[:, :6]}")


def speeches():
    with tarfile.open(DATA / "sotu" / "speeches.tar.xz") as archive:
        archive.extractall(FOLDER, filter="data")
    return FOLDER / "speeches", build("speeches", FOLDER / "speeches", tokenizer="standard")


def messages_in(folder):
    messages = pd.read_csv(DATA / "sotu" / "metadata.csv")
    texts = [(folder / f"{name}.txt").read_text("utf-8") for name in messages.fileid]
    return messages.assign(text=texts)


def common_words(model, count, random):
    common = np.array(list(model.words))[model.word_counts >= LEAST_USES]
    return random.choice(common, count, replace=False).tolist()


def tested(model, corpus, words, **options):
    """The tables with a p. Nothing is described, to save time."""
    with mock.patch("gramfold._tools.compare.job.describe", return_value={}):
        result = gramfold.compare(model, corpus, words, permutations=199, **options)
    tables = {name: result.to_pandas(name) for name in ("words", "frequency", "axes")}
    return {name: table for name, table in tables.items() if len(table)}


def low_p_shares(tables, words):
    """The share of tests with p ≤ .05 in each table."""
    return {name: (t.p[t.word.isin(words)].dropna() <= 0.05).mean() for name, t in tables.items()}


def print_shares(title, rows):
    shares = (100 * pd.DataFrame(rows)).agg(["mean", "min", "max"]).round(1)
    print(f"{title}: per cent with p ≤ .05, in {len(rows)} draws\n{shares}", flush=True)


def without_a_difference(messages, design, random):
    """The messages in two groups that chance decides, or chance and the period."""
    is_first = random.permutation(len(messages)) < (
        len(messages) // 2 if design == "halves" else 22
    )
    if design == "period":
        is_first = random.random(len(messages)) < np.where(messages.year // 20 % 2, 0.8, 0.2)
    is_cut = {"few large": ~is_first, "few small": is_first}.get(design, np.zeros_like(is_first))

    def a_tenth(text):
        words = text.split(" ")  # in a circle, so that every passage is as likely as any other
        return " ".join(
            np.roll(np.array(words, object), random.integers(len(words)))[: len(words) // 10]
        )

    texts = [
        a_tenth(text) if cut else text for text, cut in zip(messages.text, is_cut, strict=True)
    ]
    return messages.assign(text=texts, group=np.where(is_first, "first", "second"))


def levels():
    """Whatever is found here is a false alarm."""
    folder, model = speeches()
    messages = messages_in(folder)
    for design in DESIGNS:
        rows, within = [], "year/20" if design == "period" else None
        for seed in range(DRAWS):
            random = np.random.default_rng(seed)
            corpus = without_a_difference(messages, design, random)
            words = common_words(model, SAMPLED_WORDS, random)
            options = {"by": "group", "within": within, "unit": "line", "axes": AXES, "seed": seed}
            tables = tested(model, corpus, words, **options)
            rows.append(low_p_shares(tables, tables["words"].query(f"uses >= {LEAST_USES}").word))
        print_shares(design, rows)


def as_folders(messages):
    shutil.rmtree(FOLDER / "halves", ignore_errors=True)
    for row in messages.itertuples():
        (folder := FOLDER / "halves" / row.group).mkdir(parents=True, exist_ok=True)
        (folder / f"{row.fileid}.txt").write_text(row.text, "utf-8")
    return {group: FOLDER / "halves" / group for group in ("first", "second")}, None


def as_joined_files(messages):
    return {name: written(name, rows.text) for name, rows in messages.groupby("group")}, None


def as_shuffled_files(messages):
    return as_joined_files(messages.sample(frac=1, random_state=0))


def as_paragraphs(messages):
    rows = messages.assign(text=messages.text.str.split("\n")).explode("text")
    rows[["group", "text"]].to_csv(FOLDER / "paragraphs.csv", index=False)
    return FOLDER / "paragraphs.csv", "group"


def defaults(forms=(as_folders, as_joined_files, as_shuffled_files, as_paragraphs)):
    """Random halves of the messages, without a unit.

    In half of the second group's messages, ten words take over the uses of ten others.
    """
    folder, model = speeches()
    messages, by_count = messages_in(folder), [word for word in model.words if word.isalpha()]
    for form in forms:
        rows = []
        for seed in range(HALVES):
            random = np.random.default_rng(seed)
            halves = without_a_difference(messages, "halves", random)
            takers, donors = random.choice(by_count[300:1000], (2, 10), replace=False).tolist()
            for word, donor in zip(takers, donors, strict=True):
                is_changed = (halves.group == "second") & (random.random(len(halves)) < 0.5)
                changed = halves.text[is_changed].str.replace(f" {donor} ", f" {word} ")
                halves.loc[is_changed, "text"] = changed
            words = sorted({*common_words(model, 400, random)} - {*takers, *donors})
            corpus, by = form(halves)
            tables = tested(model, corpus, [*words, *takers], by=by, seed=seed)
            found = {f"planted, {name}": p for name, p in low_p_shares(tables, takers).items()}
            rows.append(low_p_shares(tables, words) | found)
        print_shares(form.__name__, rows)


def print_any_significant(title, rows):
    shares = (100 * pd.DataFrame(rows).mean()).round(1).to_dict()
    print(
        f"{title}: per cent of {len(rows)} sets with any q ≤ .05 (target 7): {shares}", flush=True
    )


def tail():
    """The start of 36 messages, whose group is a toss of a coin.

    So most words are rare and come in bursts, and in many strata a group has one unit.
    """
    folder, model = speeches()
    messages, rows = messages_in(folder), []
    messages["text"] = messages.text.str[:3000]
    for seed in range(NULL_SETS):
        random = np.random.default_rng(seed)
        chosen = messages.sample(36, random_state=seed).assign(group=random.choice([*"ab"], 36))
        within = "year/25" if seed % 2 else None
        options = {"by": "group", "within": within, "unit": "line", "axes": AXES, "seed": seed}
        words = [*list(model.words)[:100], *common_words(model, 200, random)]
        tables = tested(model, chosen, words, **options)
        rows.append({name: (table.q <= 0.05).any() for name, table in tables.items()})
    print_any_significant("short texts", rows)


def tail_of_rates():
    """All the text and all words. Only the test of frequency is run, on counts, for speed."""
    from gramfold._tools.compare.frequency import CountSums, growing_share, rate_ratios
    from gramfold._tools.compare.groups import Cells

    messages = messages_in(speeches()[0])
    counts = CountVectorizer().fit_transform(messages.text).toarray()
    for unit, years in (("fileid", 10_000), ("president", 20), ("president", 40)):
        of_unit = pd.get_dummies(messages[unit]).to_numpy(float)
        uses = counts[:, counts.sum(axis=0) >= LEAST_USES].T @ of_unit
        tokens, rows = counts.sum(axis=1) @ of_unit, []
        strata = (messages.year.to_numpy() @ of_unit / of_unit.sum(axis=0) // years).astype(int)
        for seed in range(NULL_SETS):
            cell = 2 * strata + np.random.default_rng(seed).integers(2, size=len(strata))
            used = np.intersect1d(cell, cell ^ 1)  # the cells of strata that hold both groups
            in_cell = (cell[:, None] == used).astype(float)
            columns = uses, uses**2, uses * tokens, uses**2 / tokens, uses > 0
            sums = CountSums(*(column @ in_cell for column in columns))
            sizes = (tokens**power @ in_cell for power in (0, 1, 2))
            cells = Cells(used % 2, np.arange(len(used)) // 2, *sizes)
            share = growing_share(CountSums(*(column[::6] for column in sums)), cells)
            p = np.fmin(rate_ratios(sums, cells, share).p[:, 0], 1)
            rows.append({"frequency": false_discovery_control(p).min() <= 0.05})
        print_any_significant(f"by {unit}, in strata of {years} years", rows)


def judgements():
    for corpora, grades in (
        (["dwug/corpus1.txt.xz", "dwug/corpus2.txt.xz"], "dwug/graded.tsv"),
        (["semeval/ccoha1.txt", "semeval/ccoha2.txt"], "semeval/graded.txt"),
    ):
        groups = {f"period-{at}": DATA / name for at, name in enumerate(corpora)}
        graded = pd.read_csv(DATA / grades, sep="\t", names=["word", "grade"], index_col=0).grade
        rows = []
        for seed in range(SEEDS):
            model = build("graded", list(groups.values()), seed=seed)
            found = (
                gramfold.compare(model, groups, graded.index, "line").to_pandas().set_index("word")
            )
            halves = [build(name, path, seed=seed) for name, path in groups.items()]
            scores = found[["change", "relative_change"]].assign(Procrustes=procrustes(*halves))
            rows.append(scores.reindex(graded.index).corrwith(graded, method="spearman"))
        print(f"{grades}, words with a score, of {len(graded)}: {scores.count().to_dict()}")
        print(f"Spearman's correlation:\n{pd.DataFrame(rows).agg(['mean', 'std'])}", flush=True)


def wiki_halves(parts):
    lines = [line for part in parts for line in wiki_lines(part)]
    return [written(f"wiki-{len(parts)}-{half}", lines[half::2]) for half in (0, 1)]


def run_compare(name, *arguments):
    command = ["compare", STORE, "--model", name, *arguments, "-o", FOLDER / "report"]
    return measure([sys.executable, "-m", "gramfold", *map(str, command)])


def speed():
    """All words, with the default settings, against the release."""
    folder, halves = speeches()[0], wiki_halves([1])
    build("wiki", halves)
    parties = "--by", "party=Democratic,Republican", "--unit", "file"
    questions = {
        "speeches": [folder, "--metadata", DATA / "sotu" / "metadata.csv", *parties],
        "wiki": [*halves, "--unit", "line"],
    }

    def seconds(name):
        run_compare(name, *questions[name], "--words", "war")  # so that everything is compiled
        return run_compare(name, *questions[name]).seconds

    for name in questions:
        now = seconds(name)
        with mock.patch.dict(os.environ, PYTHONPATH=os.environ["GRAMFOLD_RELEASE"]):
            before = seconds(name)
        print(f"{name}: {now:.1f} s, {now / before:.2f} of the release's time (target: 1.5)")


def memory():
    build("wiki", small := wiki_halves([1]))
    flags = "--workers", "2", "--memory-limit", "1GB"
    peaks = [run_compare("wiki", *each, *flags).peak for each in (small, wiki_halves(range(1, 6)))]
    print(f"50M tokens take {peaks[1] / peaks[0]:.2f} times the memory of 10M (target: flat)")


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", category=UserWarning)
    every = planted, levels, defaults, tail, tail_of_rates, judgements, speed, memory
    parts = {part.__name__: part for part in every}
    for chosen in sys.argv[1:] or parts:
        print(f"== {chosen}", flush=True)
        parts[chosen]()
