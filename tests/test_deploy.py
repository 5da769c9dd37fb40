"""What can be checked of the deployment files without a container engine."""

import re
import tomllib

import kubernetes_validate
import pytest
import yaml
from dask.utils import parse_bytes
from helpers import ROOT, call

DEPLOY = ROOT / "deploy"


@pytest.fixture(scope="module")
def manifests():
    names = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["resources"]
    texts = [(DEPLOY / "kubernetes" / name).read_text() for name in names]
    return [manifest for text in texts for manifest in yaml.safe_load_all(text)]


def test_the_manifests_fit_the_schemas(manifests):
    assert len(manifests) == 5
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_what_the_schemas_miss(manifests):
    pods = [each["spec"]["template"] for each in manifests if "template" in each["spec"]]
    for manifest in manifests:
        spec = manifest["spec"]
        selector = spec.get("selector") or spec.get("podSelector") or {}
        wanted = selector.get("matchLabels", selector).items()
        candidates = [spec["template"]] if "template" in spec else pods
        assert any(wanted <= pod["metadata"]["labels"].items() for pod in candidates)
        assert spec.get("type", "ClusterIP") == "ClusterIP"
    for pod in pods:
        (container,) = pod["spec"]["containers"]
        memory, command = container["resources"]["limits"]["memory"], container["command"]
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert re.fullmatch(r"\d+[MG]i", memory)
        for limit in re.findall(r"--memory-limit=(\S+)", " ".join(command)):
            assert parse_bytes(limit) < parse_bytes(memory + "B")
        if command[0] == "gramfold":
            assert re.search(r"--scheduler[= ]tcp://gramfold-scheduler:8786\b", " ".join(command))
            refusal = call(*command[1:], "--unknown").stderr  # so nothing is run
            assert "unrecognized arguments: --unknown;" in refusal


def test_containers_publish_nothing_and_are_not_root():
    for service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values():
        assert not {"ports", "network_mode"} & set(service)
        assert "1000" in service["user"]
    assert "\nUSER 1000\n" in (DEPLOY / "Dockerfile").read_text()


def test_the_image_has_every_cloud_and_needs_no_extra_to_read_or_search():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    installed = re.search(r"/source\[(.*)\]", (DEPLOY / "Dockerfile").read_text())[1].split(",")
    outside_containers = {"benchmark", "dev", "docs", "notebook", "slurm", "torch"}
    assert set(installed) == set(project["optional-dependencies"]) - outside_containers
