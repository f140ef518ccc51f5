"""A changed answer never agrees, unless the reference was at a near tie."""

import numpy as np
import onnx.parser
import pytest
from outputs_as_given import PHOTO, changing, evaluated, passing, yolo

import nnkit as nk
from nnkit.cli import main

BOX, ELSEWHERE = (8, 10, 8, 12), (24, 20, 10, 8)


def mask(columns, lead=4.0):
    scores = np.zeros((1, 32, 32, 4))
    scores[..., 0], scores[..., 3], scores[:, :, :columns, 1] = 5, -5, 5 + lead
    return scores


def square(side, index=2):
    scores = mask(8)
    scores[:, 20 : 20 + side, 20 : 20 + side, index] = 20
    return scores


def pose(shift=0.0, score=0.9):
    rows = np.full((1, 1, 17, 3), 0.5)
    rows[..., 2], rows[0, 0, 0] = 0.9, (0.5 + shift, 0.5, score)
    return rows


COLUMNS = np.random.default_rng(0).uniform(0.2, 1, (1, 50, 7)) * ([640] * 4 + [1] * 3)
DEPTHS = np.random.default_rng(0).uniform(0, 0.45, (1, 32, 32, 1))
CHANGES = {
    "class": ([[0.7, 0.2, 0.1]], [[0.2, 0.7, 0.1]], "changed"),
    "class at a tie": ([[0.48, 0.42, 0.1]], [[0.2, 0.7, 0.1]], "tie"),
    "a third class beside a tie": ([[0.48, 0.42, 0.1]], [[0.2, 0.1, 0.7]], "changed"),
    "logits": ([[3.0, 1, -4]], [[1.0, 3, -4]], "changed"),
    "logits at a tie": ([[3.0, 2.9, -4]], [[2.9, 3, -4]], "tie"),
    "tiny scores": ([[0.03, 0.01, -0.04]], [[0.01, 0.03, -0.04]], "changed"),
    "a factor on a bare row": ([[3.0, 1, 2, 4]], [[6.0, 2, 4, 8]], "changed"),
    "a bare row that keeps only its largest": ([[0.2, 0.3, 0.9, 0.6]], [[0.7, 0.0, 0.9, 0.1]], "changed"),
    "two logits near zero": ([[0.04, -0.02]], [[0.05, 0.03]], "same"),
    "no scores at all": (np.eye(1, 10), np.zeros((1, 10)), "changed"),
    "depths that never reach a half": (DEPTHS, DEPTHS[:, ::-1], "changed"),
    "an empty mask in 8 bits": (DEPTHS / 1000, DEPTHS * 0, "same"),
    "features that keep only their largest": (mask(16), mask(16) * (mask(16) > 5), "changed"),
    "NaN beside the right class": ([[0.9, 0.1, 0]], [[0.9, 0.1, np.nan]], "changed"),
    "box lost": (yolo((BOX, 0, 0.9)), yolo(), "changed"),
    "box sinks": (yolo((BOX, 0, 0.9)), yolo((BOX, 0, 0.4)), "changed"),
    "unsure box lost": (yolo((BOX, 0, 0.48)), yolo(), "changed"),
    "box moves": (yolo((BOX, 0, 0.9)), yolo((ELSEWHERE, 0, 0.9)), "changed"),
    "box of another class": (yolo((BOX, 0, 0.9)), yolo((BOX, 1, 0.9)), "changed"),
    "box appears": (yolo((BOX, 0, 0.9)), yolo((BOX, 0, 0.9), (ELSEWHERE, 1, 0.6)), "changed"),
    "box at the threshold": (yolo((BOX, 0, 0.55)), yolo((BOX, 0, 0.45)), "same"),
    "rows far below": (yolo((BOX, 0, 0.9), (ELSEWHERE, 1, 0.1)), yolo((BOX, 0, 0.9), (BOX, 2, 0.15)), "same"),
    "mask shrinks": (mask(16), mask(12), "changed"),
    "mask at ties": (mask(16, lead=0.1), mask(12), "same"),
    "small object lost": (square(3), mask(8), "changed"),
    "speck": (mask(8), square(1), "same"),
    "edge of classes": (mask(16).argmax(-1), mask(15).argmax(-1), "same"),
    "classes shrink": (mask(16).argmax(-1), mask(10).argmax(-1), "changed"),
    "point moves": (pose(), pose(0.2), "changed"),
    "point lost": (pose(), pose(score=0.02), "changed"),
    "unsure point moves": (pose(score=0.35), pose(0.2, 0.35), "same"),
    "all unsure points move": (pose() * [1, 1, 0.5], pose() * [0.2, 1, 0.5], "changed"),
    "small columns": (COLUMNS, COLUMNS * ([1] * 4 + [0] * 3), "changed"),
    "small rows": (COLUMNS.swapaxes(1, 2), (COLUMNS * ([1] * 4 + [0] * 3)).swapaxes(1, 2), "changed"),
    "noise": (COLUMNS, COLUMNS * 1.03, "same"),
    "small columns with noise": (COLUMNS, COLUMNS * ([1] * 4 + [1.3] * 3), "same"),
    "lone number": ([[3.0]], [[6.0]], "changed"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_every_entry_point_says_the_same(case):
    """The tolerance excuses the layer, so the answer alone decides."""
    theirs, ours, expected = CHANGES[case]
    net, inputs = passing(y=theirs)
    candidate = changing(lambda *_: ours)
    quick, full = (nk.evaluate(net, [inputs], candidate, layers=layers) for layers in (False, True))
    comparison = nk.compare(net, inputs, candidate)._findings.candidates["other"]
    for row in (quick.samples.iloc[0], full.samples.iloc[0]):
        assert ("tie" if row.near_tie else "changed" if row.flipped else "same") == expected
    assert (comparison.changes_answer, comparison.is_near_tie) == (expected == "changed", expected == "tie")
    assert quick.scores.agreement.equals(full.scores.agreement)
    if expected == "changed":
        assert quick.scores.agreement[0] != 1 or case in ("box appears", "box sinks", "no scores at all")  # by rank
        assert "on other" in repr(quick.worst())


def drifting():
    """Every layer is within the tolerance, but together they turn 0.66 against 0.34 round."""
    b = nk.Builder("drift")
    x = b.input("x", (1, 2))
    for number in range(12):
        x = b.dense(x, np.eye(2), name=f"dense_{number}")
    return b.build(x), np.float32([[1, 0.3]])


def test_rounding_that_changes_the_answer_fails_everywhere(tmp_path, monkeypatch, capsys):
    net, x = drifting()
    candidate = changing(lambda _, y: y + np.float32([-0.04, 0.04]))
    comparison = nk.compare(net, x, candidate, tolerance=0.1)
    assert set(comparison.layers.verdict) == {"close"}
    assert not comparison.agrees
    assert "gives another answer" in " ".join(repr(comparison).split())
    for layers in (True, False):
        evaluation = nk.evaluate(net, [x], candidate, tolerance=0.1, layers=layers)
        assert not evaluation.agrees
        assert "another answer on 1 sample" in repr(evaluation)
        evaluation.assert_close(min_agreement=0)

    monkeypatch.chdir(tmp_path)
    net.save("m.tflite")
    np.savez("dump.npz", x=x, **{f"dense_{n}": x + np.float32([-0.04, 0.04]) * (n + 1) for n in range(12)})
    assert main(["compare", "m.tflite", "--dump", "dump.npz", "--tolerance", "0.1"]) == 1
    assert "another answer" in capsys.readouterr().out


@pytest.mark.parametrize(("scores", "is_tie"), [([3, 2.9, -4], True), ([3, 1, -4], False)])
def test_a_tie_that_an_argmax_hides_is_found(scores, is_tie):
    text = "g (float[1,3] x) => (int64[1] y) { s = Relu(x)  y = ArgMax<axis = 1, keepdims = 0>(s) }"
    net = nk.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}').SerializeToString())
    row = nk.evaluate(net, [np.float32([scores])], changing(lambda name, y: y + (name == "y")), layers=False).samples
    assert row[["flipped", "near_tie"]].values.tolist() == [[True, is_tie]]


def ending_in(function, shape):
    b = nk.Builder()
    b.input("photo", PHOTO.shape)
    return b.build(b.apply(function, b.input("x", shape), name="y"))


def test_a_second_class_that_holds_is_part_of_the_answer():
    net, x = ending_in(nk.ops.Activation(function="sigmoid"), (1, 10)), np.float32([[5, 3] + [-5] * 8])
    for factor, changed in ((0.9, 0), (0.1, 1)):
        candidate = changing(lambda _, y, factor=factor: y * [1, factor, *[1] * 8])
        assert nk.evaluate(net, [{"photo": PHOTO, "x": x}], candidate, layers=False).scores.changed[0] == changed


def test_a_line_of_letters_is_not_taken_for_boxes():
    net, x = ending_in(nk.ops.Softmax(), (1, 40, 12)), np.eye(12, dtype=np.float32)[None, np.arange(40) % 12] * 9
    candidate = changing(lambda _, y: y[:, [1, *range(1, 40)]])
    score = nk.evaluate(net, [{"photo": PHOTO, "x": x}], candidate, layers=False).scores.iloc[0]
    assert (score.metric, score.agreement, score.changed) == ("top-1", 39 / 40, 1)


def test_near_ties_do_not_excuse_a_detector_that_loses_every_box():
    net, inputs = passing(y=yolo((BOX, 0, 0.4)))
    result = nk.evaluate(net, [inputs] * 8, changing(lambda *_: yolo()), tolerance=0.9, layers=False)
    assert (result.scores.changed[0], result.agrees) == (0, False)
    assert "mAP is only 0" in " ".join(repr(result).split())


@pytest.mark.parametrize("label", [[0, 0, 0], [1, 1, 0]])
def test_a_row_that_marks_no_single_class_is_not_read_as_the_first(label):
    with pytest.raises(nk.InputError, match="no single class"):
        evaluated({"y": np.eye(1, 3)}, {}, label=np.float32(label), task=nk.tasks.Classification())


def test_every_output_counts():
    heads = {"class_a": np.eye(1, 3), "class_b": np.eye(1, 4), "box": np.ones((1, 4))}
    for spoilt in ({"class_b": np.eye(1, 4, 2)}, {"box": np.full((1, 4), 2)}):
        assert evaluated(heads, spoilt, label=0).scores[["accuracy", "agreement"]].values.tolist() == [[1, 0]]
    for label in ((0, 0), {"class_b": 0}):
        assert evaluated(heads, {"class_b": np.eye(1, 4, 2)}, label=label).scores.accuracy[0] == 0


@pytest.mark.parametrize(
    ("theirs", "label", "options"),
    [
        (np.eye(1, 3), 0, {}),
        (np.eye(1, 3), 0, {"answer": lambda ys: ys["y"].argmax()}),
        (yolo((BOX, 0, 0.9)), ([[4, 4, 12, 16]], [0]), {}),
        (mask(0), np.zeros((32, 32), int), {}),
        (pose(), np.full((17, 2), 16), {}),
    ],
)
def test_nan_is_never_right(theirs, label, options):
    ours = np.array(theirs, np.float32)
    ours.flat[0] = np.nan
    score = evaluated({"y": theirs}, {"y": ours}, label=label, **options).scores.iloc[0]
    assert (score.reference_accuracy, score.accuracy, score.agreement, score.changed) == (1, 0, 0, 1)


def test_a_detector_that_finds_nothing_passes_no_minimum():
    with pytest.raises(AssertionError, match="nothing to find"):
        evaluated({"y": yolo()}, {}).assert_close(min_agreement=0.5)
    assert evaluated({"y": yolo((BOX, 0, 0.9))}, {"y": yolo((BOX, 0, 0.09))}).scores.agreement[0] == 0


def test_a_small_value_in_a_single_row_shows_over_many_samples():
    net, inputs = passing(False, box=[[300.0, 200, 50, 60, 0.9]])
    scores = nk.evaluate(net, [inputs] * 8, changing(lambda _, y: y * [1, 1, 1, 1, 0]), tolerance=0.1, layers=False)
    assert scores.scores.agreement[0] == 0
    assert not scores.agrees


def test_a_healthy_lone_number_agrees_though_it_passes_through_zero():
    b, rng = nk.Builder(), np.random.default_rng(0)
    net = b.build(b.dense(b.input("x", (1, 16)), rng.normal(size=(1, 16))))
    samples = rng.normal(size=(60, 1, 16)).astype(np.float32)
    score = nk.evaluate(net, samples, nk.quantize(net, samples), layers=False).scores.iloc[0]
    assert (score.changed, score.agreement > 0.97) == (0, True)


@pytest.mark.parametrize("wrong", [lambda y: 2 * y, lambda y: y * [1, 1, 1, 1, 0, 0, 0]], ids=["factor", "columns"])
def test_a_repair_does_not_meet_its_target_with_what_a_cosine_cannot_see(wrong):
    net, inputs = passing(False, y=COLUMNS)
    fix = nk.repair(net, [inputs] * 4, changing(lambda _, y: wrong(y)))
    assert fix.after <= 0.5 + 1e-6


def test_impact_goes_by_the_answer():
    """An error in the scores is tiny beside boxes in pixels, and one in rows that find nothing is no error."""
    theirs = yolo((BOX, 0, 0.9))
    idle = np.concatenate([theirs[:, :1], theirs[:, :0:-1] * ([3] * 4 + [1] * 4)], axis=1)
    net, inputs = passing(y=theirs)
    for ours, impact in ((yolo(), 1), (idle, 0)):
        candidate = changing(lambda *_, ours=ours: ours)
        for result in (nk.compare(net, inputs, candidate), nk.evaluate(net, [inputs], candidate)):
            assert result.layers.impact[0] == pytest.approx(impact, abs=1e-6)
