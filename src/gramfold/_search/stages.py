"""The steps of an addition: set the new texts aside, embed them, and index their words."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gramfold import _progress
from gramfold._engine.memory import Need
from gramfold._engine.parts import Part
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import Kind, Workspace, run_blocks
from gramfold._errors import DamageError
from gramfold._files.folder import Folder
from gramfold._model.pooling import Tally, pooled_rows
from gramfold._model.windows import TextModel
from gramfold._search.edition import Edition, EditionRows
from gramfold._search.ids import Incoming
from gramfold._search.manifest import WORDS, checksums_below, first_altered
from gramfold._search.stems import Stemmer
from gramfold._search.words import WRITER_BYTES, copy_words, writing_words

TEXT_VECTORS, WORD_INDEX = Kind("text-vectors", 1), Kind("word-index", 1)
LARGEST_TEXT_BLOCK = 2**23
_COPIES_OF_A_BLOCK = 16  # as text, token ids, weights and sparse rows
_BLOCKS_IN_A_COMMIT = 8  # a kill loses at most these, and each commit slows the queries a little
_SAMPLE_CHARACTERS = 2**15


def indexing_need(model: TextModel) -> Need:
    words = len(model.words.vocabulary)
    model_bytes = 3 * 4 * words * model.dim  # the n-grams of spelling take about twice the words'
    return Need(
        "indexing",
        state=_COPIES_OF_A_BLOCK * LARGEST_TEXT_BLOCK,
        client=model_bytes + 2 * WRITER_BYTES,
        blocks=0,
        remedy="use a model with fewer words or dimensions",
    )


@dataclass(frozen=True)
class NewTexts:
    """The texts that an addition gives rows to, in scratch files."""

    blocks: list[Part]
    count: int
    size: int  # in bytes
    digest: str  # of the texts and of the blocks' bounds
    sample: str

    @classmethod
    def set_aside(
        cls, texts: Iterable[Incoming], folder: Folder, block_bytes: int, dim: int
    ) -> "NewTexts":
        blocks: list[Part] = []
        count, size, checksum, sample = 0, 0, hashlib.sha256(), ""
        for batch in _in_blocks(texts, block_bytes, 4 * dim):
            contents = {
                "lines": b"".join(text.entry.to_line() for text in batch),
                "clean": "".join(f"{text.clean_text}\n" for text in batch).encode(),
                "keys": json.dumps([text.keys for text in batch]).encode(),
            }
            blocks.append(part := Part(folder, str(len(blocks)), ""))
            part.write(**{name: np.frombuffer(each, np.uint8) for name, each in contents.items()})
            for content in contents.values():
                checksum.update(content)
            count, size = count + len(batch), size + len(contents["lines"])
            sample = sample or _sample_of(batch)
            _progress.tick(f"{count:,} texts")
        return cls(blocks, count, size, checksum.hexdigest(), sample)


def _in_blocks(texts: Iterable[Incoming], most: int, row_bytes: int) -> Iterator[list[Incoming]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text.clean_text) + row_bytes) >= most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _sample_of(batch: list[Incoming]) -> str:
    """Some text from all over the block."""
    step = sum(len(text.entry.text) for text in batch) // _SAMPLE_CHARACTERS + 1
    return " ".join(text.entry.text for text in batch[::step])[:_SAMPLE_CHARACTERS]


def _lines_of(block: Part) -> list[bytes]:
    return block.read("lines").tobytes().splitlines(keepends=True)


def text_vectors(
    workspace: Workspace, texts: NewTexts, model: TextModel, model_digest: str, token_lists: bool
) -> Stage:
    def embed_block(block: Part, result: Part) -> None:
        pieces = [block.read("clean").tobytes()]
        rows = pooled_rows(model, pieces, token_lists, "weighted", Tally())
        result.write(vectors=np.vstack(list(rows)))

    def write(draft: Draft) -> dict[str, int]:
        _shared_by_the_threads = model.words.hold().document_weighting
        blocks = [(block, Part(draft.folder, block.name, draft.name)) for block in texts.blocks]
        run_blocks(draft, "vectors", embed_block, blocks)
        return {"texts": texts.count}

    parameters = {"texts": texts.digest, "model": model_digest, "token_lists": token_lists}
    disk = 4 * model.dim * texts.count
    return workspace.stage(TEXT_VECTORS, write, parameters=parameters, label="vectors", disk=disk)


def new_rows(texts: NewTexts, vectors: Stage) -> Iterator[EditionRows]:
    for block in texts.blocks:
        result = Part(vectors.folder, block.name, vectors.name)
        yield EditionRows(_lines_of(block), result.read("vectors"))


def word_index(
    workspace: Workspace,
    texts: NewTexts,
    stemmer: Stemmer,
    held: Edition | None,
    removed: list[int],
) -> Folder:
    """The folder of a word index that has the held rows, less the removed, and then the new."""

    def write(draft: Draft) -> dict[str, dict[str, int]]:
        folder, commits = draft.folder / WORDS, draft.scratch.marked("words")
        done = max(commits, default=0)
        if done and not first_altered(folder, commits[done]["checksums"]):
            row = commits[done]["row"]
            _progress.say(f"resuming words: {done} of {len(texts.blocks)} blocks are already done")
        else:
            done, row = 0, held.manifest.rows if held else 0
            folder.remove()
            if held:
                copy_words(held.folder / WORDS, folder)
                with writing_words(folder) as writer:
                    writer.remove(removed)
        while done < len(texts.blocks):
            with writing_words(folder) as writer:
                for block in texts.blocks[done : done + _BLOCKS_IN_A_COMMIT]:
                    for line, keys in zip(_lines_of(block), _keys_of(block), strict=True):
                        writer.add(row, keys, stemmer.spaced(json.loads(line)["text"]))
                        row += 1
                    done += 1
                    _progress.tick(f"{done}/{len(texts.blocks)} blocks")
            draft.scratch.mark("words", done, {"row": row, "checksums": checksums_below(folder)})
        return {"checksums": checksums_below(folder)}

    parameters = {
        "texts": texts.digest,
        "stems": stemmer.settings,
        "held": held.manifest.checksums if held else None,
        "removed": hashlib.sha256(np.array(removed, np.int64).tobytes()).hexdigest(),
    }
    stage = workspace.stage(WORD_INDEX, write, parameters=parameters, label="words")
    if name := first_altered(stage.folder / WORDS, stage.summary["checksums"]):
        raise DamageError(f"{stage.folder / WORDS / name} is missing or altered", stage.name)
    return stage.folder / WORDS


def _keys_of(block: Part) -> list[list[int]]:
    keys: list[list[int]] = json.loads(block.read("keys").tobytes())
    return keys
