import pytest

from mmrs.errors import UserError
from mmrs.settings import shipped_configs
from mmrs.suites.suite import load_suites


def test_all_is_the_ten_tables_and_only_yolo_hr_is_not_reproduced():
    suites = load_suites(["all"])
    assert [suite.name for suite in suites] == [
        *(f"mhldet-table{n}" for n in (1, 3, 5, 6, 7, 8)),
        *(f"scm-yolo-table{n}" for n in (1, 2, 3, 4)),
    ]
    rows = [row for suite in suites for row in suite.rows]
    assert [row.name for row in rows if row.config is None] == ["YOLO-HR-N"]


def test_published_figures_agree_between_a_papers_tables():
    for paper in ("mhldet", "scm-yolo"):
        printed = {}
        for suite in load_suites(["all"]):
            for row in (row for row in suite.rows if suite.name.startswith(paper)):
                # Table 3 alone has YOLOv7-tiny with K-Means++ anchors.
                if not row.module and "K-Means++" not in row.name:
                    for key, figure in row.published.items():
                        assert printed.setdefault((row.config, key), figure) == figure


def test_a_users_suite_as_windows_saves_it(tmp_path):
    (tmp_path / "my configs").mkdir()
    (tmp_path / "my configs" / "mine.py").touch()
    text = (
        "rows:\r\n- mhldet_simd\r\n- name: Моя\r\n  config: my configs\\mine.py\r\n"
        "  baseline: mhldet_simd\r\n  published: {AP50: 60.680, AP: }\r\n"
    )
    (tmp_path / "mine.yaml").write_bytes(text.encode("utf-8-sig"))
    (suite,) = load_suites([str(tmp_path / "mine.yaml")])
    shipped, mine = suite.rows
    assert (shipped.name, shipped.config.path) == ("mhldet_simd", shipped_configs()["mhldet_simd"])
    assert (mine.name, mine.config.path) == ("Моя", tmp_path / "my configs" / "mine.py")
    assert mine.published == {"AP50": "60.680"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must be a mapping"),
        ("rows: [a: b: c", "line 1"),
        ("rows: []", "at least one row"),
        ("rows: [mhldet_simdd]", "such as mhldet_simd"),
        ("rows: [mhldet_simd, mhldet_simd]", "two rows are named"),
        ("rows: [{confg: mhldet_simd}]", "row 1 has the key 'confg'"),
        ("rows: [mhldet_simd]\ncolumns: [mAP]", "no column 'mAP'"),
        ("rows: [{config: mhldet_simd, baseline: x}]", "'x' is not the name of a row"),
        ("rows: [{name: a, published: {AP: '82,3'}}]", "such as 82.3, not '82,3'"),
        ("rows: [{name: a, published: {AP: 82,3}}]", "has the key '3'"),
        ("rows: [{name: [a]}]", "name in row 1 must be one value"),
        ("rows: [{name: a, options: {img_scale: 64}}]", "no config for them to change"),
        ("rows: [{config: mhldet_simd, options: [a]}]", "options in row 1 must be a mapping"),
        ("rows: [{config: mhldet_simd, options: {work_dir: a}}]", "cannot set work_dir"),
        ("rows: [mhldet_simd]\nsize: big", "size must be a whole number"),
        ("rows: [mhldet_simd]\nrows: [scm_yolo_simd]", "line 2: A key is given twice: 'rows'"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"(?s)bad\.yaml: .*{message}"):
        load_suites([str(tmp_path / "bad.yaml")])


def test_two_configs_cannot_share_a_run_folder(tmp_path):
    (tmp_path / "mhldet_simd.py").touch()
    (tmp_path / "s.yaml").write_text("rows: [mhldet_simd, {name: mine, config: mhldet_simd.py}]")
    with pytest.raises(UserError, match="two config files are named 'mhldet_simd'"):
        load_suites([str(tmp_path / "s.yaml")])


def test_rows_share_runs_only_where_their_options_are_equal(tmp_path):
    (tmp_path / "s.yaml").write_text(
        """
rows:
  - {name: a, config: mhldet_simd}
  - {name: b, config: mhldet_simd, options: {optim_wrapper.optimizer.lr: 1e-3, speed.amp: false}}
  - {name: c, config: mhldet_simd, options: {speed: {amp: False}, optim_wrapper.optimizer.lr: .001}}
  - {name: d, config: mhldet_simd, options: {augmentation.scale: [0.5, 2], train_cfg.ema: null}}
  - {name: e, config: mhldet_simd, options: {data.root: ../x/../ships}}
"""
    )
    a, b, c, d, e = (row.config for row in load_suites([str(tmp_path / "s.yaml")])[0].rows)
    assert b == c
    assert b.options == {"optim_wrapper.optimizer.lr": 0.001, "speed.amp": False}
    assert d.options == {"augmentation.scale": [0.5, 2], "train_cfg.ema": None}
    assert e.options == {"data.root": str(tmp_path / "../x/../ships"), "data.format": "auto"}
    assert len({a, b, c, d, e}) == len({each.name for each in (a, b, c, d, e)}) == 4
    assert (a.name, "/" in e.name) == ("mhldet_simd", False)
