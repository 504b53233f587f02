"""Names from a model never reach LLVM IR, Python source or a file's path, not even in part."""

import llvmlite.binding
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_cases import assert_same, model_of, node, runtime, sample, session_of

from assay.onnx.segment import Wrapper

WORD = "telltale"


def marked(name):
    return name and f"../{WORD} \"{name}'\n}}%0\\"


def mark_all(graph):
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = marked(dim.dim_param)
    for item in (graph, *graph.input, *graph.output, *graph.initializer):
        item.name = marked(item.name)
    for each in graph.node:
        each.name = marked(each.op_type)
        each.input[:], each.output[:] = list(map(marked, each.input)), list(map(marked, each.output))
        for attribute in each.attribute:
            if attribute.HasField("g"):
                mark_all(attribute.g)


@pytest.fixture
def code(monkeypatch):
    """All the text that is given to LLVM, and all that wraps a segment."""
    texts, parse, bind = {"llvm": [], "python": []}, llvmlite.binding.parse_assembly, Wrapper.bind

    def parsing(text, *rest):
        texts["llvm"].append(text)
        return parse(text, *rest)

    def binding(wrapper, call):
        texts["python"].append("\n".join(wrapper.body))
        return bind(wrapper, call)

    monkeypatch.setattr(llvmlite.binding, "parse_assembly", parsing)
    monkeypatch.setattr(Wrapper, "bind", binding)
    return texts


@pytest.mark.parametrize("folder", ["ASSAY_CACHE_DIR", "ASSAY_DUMP_DIR"])
def test_in_a_model_with_a_loop_a_cut_and_dynamic_axes(folder, code, cache_dir, tmp_path, monkeypatch):
    monkeypatch.setenv(folder, str(written := tmp_path / "a" / "b" / "written"))
    before, row, after = (helper.make_tensor_value_info(x, 1, None) for x in ("before", "row", "after"))
    body = helper.make_graph([node("Add", "before row", "after")], "body", [before, row], [after])
    nodes = [
        node("Gather", "x at", "rows"),
        node("Scan", "w rows", "total", body=body, num_scan_inputs=1),
        node("ArgMax", "total", "count"),
        node("Tile", "total count", "y"),
    ]
    feeds = [{"x": sample((n, 3)), "at": np.array([1, 0])} for n in (2, 4)]
    model = onnx.load_from_string(model_of(nodes, feeds, {"w": np.float32([0, 0, 99])}))
    mark_all(model.graph)
    ours, theirs = (load(model.SerializeToString()) for load in (session_of, runtime))
    for feed in ({marked(name): x for name, x in feed.items()} for feed in feeds):
        assert_same(ours.run(None, feed), theirs.run(None, feed))
    with pytest.raises(IndexError, match=WORD):  # so the names were kept all along
        ours.run(None, feed | {marked("at"): np.array([0, 7])})
    for texts in code.values():
        assert len(texts) >= 2
        assert not any(WORD in text for text in texts)
    assert any(written.iterdir())
    assert not [path for path in tmp_path.rglob("*") if WORD in str(path)]
