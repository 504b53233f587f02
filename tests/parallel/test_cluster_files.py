import math

import pytest

import assay
from assay.parallel import Cluster

FILE = """\
version = 1
nodes = 2  # in the café
devices = 8
flops = "50 GFLOP/s"
memory = "4 GiB"

[between]
latency = "20 µs"
bandwidth = "10 Gbit/s"
"""
EXPECTED = Cluster(8, nodes=2, flops=50e9, memory=2**32, between={"latency": 20 * 1e-6, "bandwidth": 1.25e9})


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "c.toml").write_bytes(text.encode(encoding))
        return Cluster.load(tmp_path / "c.toml")

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(load, encoding, end):
    assert load(FILE.replace("\n", end), encoding) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("devices = 8", "Devices_per_node = 4"),
        ("devices = 8", 'devices = "8"'),
        ("devices = 8", "devices = 8.0\ndevices_per_node = 4"),
        ('"50 GFLOP/s"', "50e9"),
        ('"50 GFLOP/s"', '"0.05tflops"'),
        ('"4 GiB"', '" 4096  mib "'),
        ("10 Gbit/s", "10 Gb/s"),
        ("10 Gbit/s", "10 Gbps"),
        ("10 Gbit/s", "1.25 GB/s"),
        ("10 Gbit/s", "1.25 gb/s"),
        ("10 Gbit/s", "1250 MBps"),
        ("µs", "us"),
        ("[between]", "[Between]"),
        ('[between]\nlatency = "20 µs"\n', 'between.latency = "20 µs"\nbetween.'),
    ],
)
def test_other_spellings(load, old, new):
    assert old in FILE and load(FILE.replace(old, new)) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("version = 1\n", "", 1, "must start with `version = 1`"),
        ("version = 1", "version = 2\nracks = 3", 1, "newer than this Assay"),
        ("devices = 8", "", 1, "how many devices"),
        ("devices = 8", "devices = 7", 3, "write devices_per_node = 7"),
        ("devices = 8", "devices = 8\ndevices_per_node = 8", 3, "times devices_per_node is 16"),
        ("devices = 8", "devices = true", 3, "whole number"),
        ("nodes = 2", "nodes = 0", 2, "nodes must be a whole number"),
        ("nodes = 2", "nodes =\xa02", 2, "non-breaking space"),
        ("flops", "flop", 4, "the nearest is 'flops'"),
        ("50 GFLOP/s", "50 GB", 4, "a number and its unit"),
        ("50 GFLOP/s", "1,500 GFLOP/s", 4, "a number and its unit"),
        ('"50 GFLOP/s"', "nan", 4, "finite number"),
        ('"4 GiB"', "4 GiB", 5, "straight quotes"),
        ('"4 GiB"', "16", 5, "lack its unit"),
        ('"4 GiB"', '"-4 GiB"', 5, "1 or more"),
        ("[between]", "[betwen]", 7, "the nearest is 'between'"),
        ('"20 µs"', "20", 8, "lack its unit"),
        ("latency", "memory", 8, "other keys go above it"),
        ("latency", "Bandwidth = 1e9\nlatency", 10, "given twice"),
    ],
)
def test_a_mistake_names_its_line(load, old, new, line, words):
    with pytest.raises(ValueError, match=rf"a mistake:\n  \S+c.toml:{line}: .*{words}") as raised:
        load(FILE.replace(old, new))
    assert isinstance(raised.value, assay.AssayError)


def test_all_mistakes_come_at_once(load):
    with pytest.raises(ValueError, match=r"toml:4: .*\n.*toml:9: "):
        load(FILE.replace("GFLOP/s", "x").replace("Gbit/s", "y"))


def test_a_saved_cluster_loads(tmp_path):
    within = {"latency": 0, "sum_bandwidth": 1e9}
    for cluster in EXPECTED, Cluster(3, memory=math.inf, within=within), Cluster(2, memory=100, flops=10):
        cluster.save(tmp_path / "c.toml")
        assert Cluster.load(tmp_path / "c.toml") == cluster
    with pytest.raises(FileNotFoundError, match="can't read the cluster file"):
        Cluster.load(tmp_path / "none.toml")


@pytest.mark.parametrize(
    "wrong", [{"devices": 0}, {"devices": 2.5}, {"nodes": 3}, {"flops": "fast"}, {"within": {"speed": 1}}]
)
def test_wrong_arguments(wrong):
    with pytest.raises(assay.AssayError, match=next(iter(wrong))):
        Cluster(**{"devices": 4} | wrong)


def test_a_group_that_leaves_its_node_takes_the_slow_link():
    cluster = Cluster(12, nodes=3)
    found = {
        mesh: [cluster.link(mesh, d) is cluster.within for d in (0, 1)] for mesh in [(3, 4), (4, 3), (6, 2)]
    }
    assert found == {(3, 4): [False, True], (4, 3): [False, False], (6, 2): [False, True]}
