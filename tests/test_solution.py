"""Stored solutions: the format, evaluation, export and the report."""

import json
import os
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy

import jumpnet as jn
from jumpnet._problem.signature import differences, signature

AT = 0.25, [95, 110]


def test_files_of_format_1_give_the_values_that_they_gave(fitted, constructed):
    assert jn.load(fitted)(*AT, {"strike": 100}) == pytest.approx(12.6000596, rel=1e-5)
    assert jn.load(constructed)(*AT) == pytest.approx(12.1720706357, rel=1e-9)
    for path in (fitted, constructed):
        solution = jn.load(path)
        assert solution.certificate.met
        assert solution.domain.box[:, 1].tolist() == [80, 120]
        np.testing.assert_array_equal(solution.problem.correlation, [[1, 0.3], [0.3, 1]])


def test_files_of_format_2_give_the_values_that_they_gave(fitted, tmp_path):
    assert jn.load(fitted.with_name("v2-constructed.jumpnet"))(*AT) == pytest.approx(12.1720706357, rel=1e-9)
    wide = jn.load(fitted.with_name("v2-fitted.jumpnet"))
    assert wide.network.layout.is_wide
    assert wide(0.25, 0.5) == pytest.approx(1.0605684, rel=1e-5)
    assert not differences(wide.run["equation"], signature(wide.problem))
    wide.export(tmp_path / "model")
    inputs = {"t": np.float32([0.25]), "x": np.float32([[0.5]])}
    assert onnxruntime.InferenceSession(tmp_path / "model").run(None, inputs)[0] == pytest.approx(1.0605684, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "part"),
    [
        (lambda problem: {"correlation": 0.31}, "process.correlation"),
        (lambda problem: {"discount": 0.123}, "equation.discount"),
        (lambda problem: {"terminal": lambda x: jnp.minimum(problem.terminal(x), 1000)}, "equation.terminal"),
        (lambda problem: {"jumps": [jn.Jump(1, jn.Constant(0.123), clock="own")]}, "process.jumps"),
    ],
)
def test_a_certificate_is_not_attached_to_another_equation(constructed, change, part):
    problem = jn.load(constructed).problem
    assert jn.load(constructed, problem=replace(problem)).certificate.met
    with pytest.raises(jn.InputError, match=part):
        jn.load(constructed, problem=replace(problem, **change(problem)))


def test_a_damaged_file_is_refused(fitted, tmp_path):
    content, rng = fitted.read_bytes(), np.random.default_rng(0)
    expected = jn.load(fitted).summary()
    for trial in range(300):
        damaged = bytearray(content if trial % 3 else content[: rng.integers(len(content))])
        if trial % 3:
            damaged[rng.integers(len(content) if trial % 2 else 3000)] ^= 1 << rng.integers(8)
        (tmp_path / "file").write_bytes(damaged)
        try:
            # A change to the header's padding harms nothing.
            assert jn.load(tmp_path / "file").summary() == expected
        except jn.InputError as error:
            assert "file" in str(error)


def test_a_newer_file_is_refused(tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "file", {"format": "jumpnet solution", "version": "4"})
    with pytest.raises(jn.InputError, match="newer jumpnet"):
        jn.load(tmp_path / "file")


def test_a_failed_write_leaves_the_old_file_whole(fitted, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(jn.InputError, match="No space"):
        jn.load(fitted).save(tmp_path / "file")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_inputs_broadcast_and_frames_match_by_name(fitted):
    solution = jn.load(fitted)
    assert solution(np.zeros((4, 1)), np.full((5, 2), 100), [100]).shape == (4, 5)
    assert solution.hessian(0, np.full((5, 2), 100), [100]).shape == (5, 3, 3)
    frame = pd.DataFrame({"strike": [100], "B": [110], "A": [95], "t": [0.25]})
    assert solution(frame)[0] == solution(0.25, frame[["B", "A"]], frame)[0] == solution(*AT, [100])
    with pytest.raises(jn.InputError, match="give the parameters strike"):
        solution(*AT)
    with pytest.raises(jn.InputError, match="2 entries"):
        solution(0, [100, 100, 100], [100])


def test_outside_the_region(fitted):
    solution, x = jn.load(fitted), [[100, 100], [200, 200]]
    with pytest.raises(jn.InputError, match=r"row 2 is outside the region: A = 200 is not within \[80, 120\]"):
        solution(0, x, [100])
    assert np.isfinite(solution(0, x, [100], outside="extrapolate")).all()
    priced = solution(0, x, [100], outside="estimate")
    assert priced[0] == pytest.approx(solution(0, x[0], [100]))
    assert priced[1] == pytest.approx(jn.estimate(solution.problem, 0, 200, [100]).value, rel=3e-3)
    assert solution.gradient(0, x, [100], outside="estimate")[1, 0] == pytest.approx(0.5, abs=0.02)


def test_large_batches_match_small_ones_and_compile_once(fitted, caplog):
    solution = jn.load(fitted)
    points = np.random.default_rng(0).uniform(*solution.domain.box, (70_001, 4))
    np.testing.assert_allclose(solution.at_points(points)[-9:], solution.at_points(points[-9:]), atol=1e-4)
    with jax.log_compiles():
        solution.at_points(points[:23_456])
    assert "Compiling" not in caplog.text


def test_export_matches(fitted, constructed, tmp_path):
    for solution in map(jn.load, (fitted, constructed)):
        solution.export(tmp_path / "model.onnx")
        model = onnx.load(tmp_path / "model.onnx")
        onnx.checker.check_model(model, full_check=True)
        assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)
        points = np.random.default_rng(0).uniform(*solution.domain.box, (50, len(solution.domain.columns))).astype("f")
        inputs = {"t": points[:, 0], "x": points[:, 1:3]} | (
            {"parameters": points[:, 3:]} if points.shape[1] > 3 else {}
        )
        [u] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["u"], inputs)
        np.testing.assert_allclose(u, solution.at_points(points.astype(float)), atol=1e-3)
        metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
        assert metadata["certificate"]["relative_bound"] == solution.certificate.relative_bound
        assert metadata["region"]["high"][:3] == [1, 120, 120]


def test_the_report_stands_alone_and_escapes_text(command, fitted, tmp_path):
    assert command("report", fitted, "--out", "page.html").status == 0
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;mean&lt;/b&gt;" in page
    assert "<b>mean" not in page
    assert page.count('src="data:image') == page.count("src=") == 4
    assert "95% confidence" in page
