import itertools

import numpy as np
from matplotlib.figure import Figure

import nnkit as nk
from nnkit.tasks.card import answers_html
from nnkit.tasks.drawing import draw_picture, legend_of
from nnkit.tasks.side import Mark, Row, Side

PHOTO = np.zeros((64, 64, 3), np.uint8)


def drawn(side):
    figure = Figure(figsize=(10 / 3, 10 / 3))
    draw_picture(ax := figure.add_axes((0, 0, 1, 1)), side, PHOTO)
    figure.draw_without_rendering()
    return ax


def test_in_a_crowd_no_caption_covers_a_box_or_another_and_a_missed_box_is_marked():
    crowd = [Mark(0, "person", 0.9, (x, y, x + 0.08, y + 0.1)) for x in np.arange(9) / 10 for y in (0.3, 0.42, 0.54)]
    ax = drawn(side := Side("", boxes=[crowd[0]._replace(state="missed"), *crowd[1:]]))
    captions, boxes = ([one.get_window_extent() for one in artists] for artists in (ax.texts, ax.patches))
    assert not any(
        a.overlaps(b) for a, b in (*itertools.combinations(captions, 2), *itertools.product(captions, boxes))
    )
    assert (len(boxes), ax.texts[0].get_text(), ax.patches[0].get_linestyle()) == (27, "missed: person 0.90", "--")
    assert list(legend_of(side)) == ["dashed: missed"]


def test_a_body_has_a_skeleton_between_the_points_that_are_seen_and_one_that_moved_is_named():
    theirs = np.c_[np.random.default_rng(0).random((17, 2)) / 2, np.ones(17)]
    ours = theirs.copy()
    ours[13, 0] += 0.4
    ours[16, 2] = theirs[16, 2] = 0
    side = nk.tasks.Keypoints().side(ours, theirs)
    assert len(drawn(side).lines) == 15
    assert "Ringed: left knee." in answers_html([Row("points", [side], PHOTO)])
