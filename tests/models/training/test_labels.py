"""Tests of the labels.csv parser, including the CSV dialects that spreadsheet programs export."""

import unicodedata

import pytest

from facespace.core.errors import InvalidTrainingDataError
from facespace.models.training.labels import Label, read_labels

EYES_HEADER = "file,right_eye_x,right_eye_y,left_eye_x,left_eye_y"
VALID_CSV = f"""\
{EYES_HEADER},nose_x,nose_y,mouth_x,mouth_y,box_x1,box_y1,box_x2,box_y2,points_by,yaw,note
a.jpg,1203.5,101.25,1246,103,1223,126,1222,145,,,,,people,-12.5,first
José b.jpg,,,,,,,,,21,22,54,60.5,,0,
sub/c.jpg,51,48,63,49,,,,,,,,,model,,last
"""


@pytest.fixture
def parse_csv(tmp_path):
    """A function that writes its argument to labels.csv, next to three image files, and returns the labels."""
    (tmp_path / "sub").mkdir()
    for name in ("a.jpg", "José b.jpg", "sub/c.jpg"):
        (tmp_path / name).touch()

    def parse_csv(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return read_labels(tmp_path)

    return parse_csv


CSV_VARIANTS = {
    "plain": VALID_CSV,
    "byte order mark and CRLF": "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
    "CR": VALID_CSV.replace("\n", "\r"),
    "no trailing newline": VALID_CSV.rstrip(),
    "tabs": VALID_CSV.replace(",", "\t"),
    "semicolons and decimal commas": "sep=;\n" + VALID_CSV.replace(",", ";").replace(".", ",").replace(",jpg", ".jpg"),
    "padded": VALID_CSV.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in VALID_CSV.splitlines()),
    "title and empty rows": "Faces, file by file\n\n" + VALID_CSV.replace("\n", "\n,,,\n\n"),
    "trailing separators": VALID_CSV.replace("\n", ",,\n"),
    "short rows": VALID_CSV.replace(",,last", ""),
    "title case": VALID_CSV.replace(EYES_HEADER, EYES_HEADER.replace("_", " ").title()).replace("model", "Model"),
    "backslashes": VALID_CSV.replace("/", "\\"),
    "minus sign": VALID_CSV.replace("-", "\N{MINUS SIGN}"),
    "decomposed accents": unicodedata.normalize("NFD", VALID_CSV),
    "line breaks in a note": VALID_CSV.replace("first", '"one,\ntwo"').replace("last", "one\u2028two"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_to_same_labels(parse_csv, tmp_path, variant):
    labels = parse_csv(CSV_VARIANTS[variant])
    image_paths = [tmp_path / name for name in ("a.jpg", "José b.jpg", "sub/c.jpg")]
    assert all(label.image_path.samefile(path) for label, path in zip(labels, image_paths, strict=True))
    assert labels == [
        Label(labels[0].image_path, (1203.5 + 101.25j, 1246 + 103j, 1223 + 126j, 1222 + 145j), False, None, -12.5),
        Label(labels[1].image_path, None, False, (21 + 22j, 54 + 60.5j), 0),
        Label(labels[2].image_path, (51 + 48j, 63 + 49j), True, None, None),
    ]


def test_background_labels_require_only_file_column(parse_csv, tmp_path):
    assert parse_csv("file\na.jpg\n") == [Label(tmp_path / "a.jpg", None, False, None, None)]


@pytest.mark.parametrize("row", ["a.jpg;1.204;5;30.5;5", "a.jpg;1,204;5;30,5;5", "a.jpg;1.204;5;30;5"])
def test_three_decimal_places_parse_when_decimal_separator_is_unambiguous(parse_csv, row):
    assert parse_csv(f"{EYES_HEADER.replace(',', ';')}\n{row}")[0].landmarks[0] == 1.204 + 5j


def test_person_and_group_are_normalised_to_nfc(parse_csv):
    (label,) = parse_csv(unicodedata.normalize("NFD", "file,Person,Group\na.jpg,Zoë,âgé"))
    assert (label.person, label.group) == ("Zoë", "âgé")


def test_upside_down_faces_are_accepted(parse_csv):
    assert len(parse_csv(f"{EYES_HEADER}\na.jpg,60,50,30,50\na.jpg,130,50,160,50")) == 2
    assert len(parse_csv(f"{EYES_HEADER},nose_x,nose_y,mouth_x,mouth_y\na.jpg,60,50,30,50,45,35,45,20")) == 1


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no header row"),
        ("photo,x\na.jpg,1", "no header row with a `file` column"),
        (EYES_HEADER, "no rows"),
        ("file,yaw,Yaw\na.jpg,1,2", "more than one column named yaw"),
        ("title\nfile\na.jpg\n\nz.jpg", r"line 5: image file 'z\.jpg' does not exist"),
        ("file\nsub", "image file 'sub' does not exist"),
        ("file,yaw\n,3", "line 2: the `file` cell is empty"),
        pytest.param("file\n" + "x" * 5000, "line 2", id="file name too long"),
        pytest.param("file\n" + "x" * 200_000, "line 2", id="cell too long"),
        (VALID_CSV.replace("first", '"never closed'), "line 2: .*quotes"),
        (VALID_CSV.replace("first", '"one\ntwo"').replace("60.5", "tall"), "line 4: box_y2 is 'tall'"),
        (f"{EYES_HEADER}\na.jpg,10,5,20,5,30,5", "more cells than the header"),
        (f"{EYES_HEADER}\na.jpg,10,20,,20", "left_eye_x is ''"),
        (f"{EYES_HEADER}\na.jpg,NaN,20,30,20", "right_eye_x is 'NaN'"),
        (f"{EYES_HEADER}\na.jpg,-1,-1,-1,-1", "coincide"),
        (f'{EYES_HEADER}\na.jpg,"1,204",500,"1,350",510', "'1,204'.*thousands"),
        (f'{EYES_HEADER}\na.jpg,"1,204.5",500,1350,510', "thousands"),
        (f'{EYES_HEADER}\na.jpg,1.204,"500,5",1.350,510', r"'1\.204'.*thousands"),
        (f"{EYES_HEADER}\na.jpg,0.4,0.3,0.6,0.31", "use pixels"),
        (f"{EYES_HEADER}\na.jpg,60,50,30,52", "eyes swapped"),
        (f"{EYES_HEADER},nose_x,nose_y,mouth_x,mouth_y\na.jpg,50,30,50,60,65,45,80,45", "eyes swapped"),
        ("file,nose_x,nose_y,mouth_x,mouth_y\na.jpg,5,5,5,9", "the eyes are not"),
        ("file,box_x1,box_y1,box_x2,box_y2\na.jpg,100,100,40,40", "must be greater"),
        ("file,points_by\na.jpg,me", "`people` or `model`"),
        ("file,person\na.jpg,Ann Lee\na.jpg,ann\xa0lee.", "line 3: person is 'ann.*but 'Ann Lee' above"),
        ("file,group\na.jpg,A\na.jpg,\uff21", "line 3: group is"),
        ("file,yaw\na.jpg,350", "yaw is 350"),
    ],
)
def test_invalid_csv_raises_specific_error(parse_csv, text, expected_message):
    with pytest.raises(InvalidTrainingDataError, match=rf"labels\.csv.*{expected_message}"):
        parse_csv(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_encoding_is_rejected(parse_csv, encoding):
    with pytest.raises(InvalidTrainingDataError, match="save it as CSV UTF-8"):
        parse_csv(VALID_CSV, encoding)


def test_missing_file_error_includes_path(tmp_path):
    with pytest.raises(InvalidTrainingDataError, match=r"labels\.csv cannot be read"):
        read_labels(tmp_path)
