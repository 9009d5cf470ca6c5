import sqlite3
from contextlib import closing

import pytest
from containers.formats import B0, CLEAN, GFX942, SECOND, alone, faults, unzip, wheel
from containers.stores import CACHE_V1, database, miopen, miopen_rows, rocfft, rocfft_rows, select

import hotswap
from hotswap import containers
from hotswap.containers.search.survey import Survey

STRICT = "gfx1250-strict"
OURS = ("fft", "gfx1250")
FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"


def test_miopen_rows_get_their_object_size_and_md5():
    original = miopen([B0, SECOND, GFX942, CLEAN])
    rewritten = hotswap.rewrite(original).data
    assert select(rewritten, "SELECT * FROM kern_db") == miopen_rows(
        [alone(B0), alone(SECOND), GFX942, CLEAN]
    )
    assert faults(original, rewritten) == []
    assert hotswap.rewrite(original).data == rewritten
    assert hotswap.rewrite(rewritten).data == rewritten


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("kernel_hash = 'f' WHERE id = 1", "k1.o .* MD5 is wrong"),
        ("kernel_hash = 'f' WHERE id = 2", "k2.o .* MD5 is wrong"),
        ("uncompressed_size = 9 WHERE id = 1", "does not hold the 9 bytes"),
        ("uncompressed_size = -1", "the limit is"),
        ("uncompressed_size = 9 WHERE id = 2", "not valid bzip2"),
        ("kernel_blob = substr(kernel_blob, 1, 99) WHERE id = 1", "cut short"),
        ("kernel_blob = 7", "wrong type"),
    ],
)
def test_a_damaged_miopen_row_is_not_given_a_fresh_digest(change, cause):
    with pytest.raises(hotswap.BadInput, match=cause):
        hotswap.rewrite(miopen([B0, SECOND], f"UPDATE kern_db SET {change}"))


def test_rocfft_rows_keep_their_keys():
    original = rocfft({OURS: B0, ("fft", "gfx942"): GFX942})
    rewritten = hotswap.rewrite(original).data
    assert select(rewritten, "SELECT * FROM cache_v1") == rocfft_rows(
        {OURS: alone(B0), ("fft", "gfx942"): GFX942}
    )
    assert faults(original, rewritten) == []


def test_rocfft_rows_follow_the_target_unless_the_key_is_taken():
    theirs = {("fft", STRICT): alone(CLEAN, STRICT)}
    original = rocfft({OURS: B0, ("lone", "gfx1250"): B0} | theirs)
    rewritten = hotswap.rewrite(original, target=STRICT).data
    expected = {OURS: alone(B0), ("lone", STRICT): alone(B0, STRICT)} | theirs
    assert select(rewritten, "SELECT * FROM cache_v1") == rocfft_rows(expected)
    assert faults(original, rewritten) == []


@pytest.mark.parametrize(
    "change",
    ["UPDATE cache_v1 SET timestamp = 0", "UPDATE cache_v1 SET arch = 'gfx942'", "CREATE TABLE t (a)"],
)
def test_verify_finds_any_other_change(change):
    assert "other than its members" in "".join(faults(rocfft({OURS: B0}), rocfft({OURS: alone(B0)}, change)))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (f"CREATE TRIGGER t AFTER UPDATE ON CACHE_V1 BEGIN {FOREVER}; END", "has a trigger"),
        ("ALTER TABLE cache_v1 ADD COLUMN c AS (length(code))", "computed"),
        ("CREATE INDEX i ON cache_v1 (hex(code))", "computed"),
        ("CREATE INDEX i ON cache_v1 (arch) WHERE hex(code)", "computed"),
        (
            "PRAGMA writable_schema = ON;"
            f"UPDATE sqlite_master SET sql = 'CREATE VIEW cache_v1 AS {FOREVER}' WHERE type = 'table'",
            "damaged|malformed",
        ),
    ],
)
def test_what_a_schema_would_run_is_refused(schema, cause):
    with pytest.raises(hotswap.Error, match=cause):
        hotswap.rewrite(rocfft({OURS: B0}, schema))


def test_views_and_constraints_are_kept_and_not_run():
    schema = CACHE_V1.replace("code BLOB", f"code BLOB CHECK (length(code) = {len(B0)})")
    original = database(
        schema, "cache_v1", rocfft_rows({OURS: B0}), f"CREATE VIEW pragma_index_list AS {FOREVER}"
    )
    rewritten = hotswap.rewrite(original).data
    assert [each for _, each in containers.objects(rewritten)] == [alone(B0)]
    assert faults(original, rewritten) == []


def test_a_database_that_is_cut_short_is_bad_input():
    with pytest.raises(hotswap.BadInput, match="a rocFFT cache is damaged"):
        hotswap.rewrite(rocfft({OURS: B0})[:-4096])


def in_use(path, *, is_logged=True):
    connection = sqlite3.connect(path)
    connection.executescript(f"PRAGMA journal_mode = {'WAL' if is_logged else 'DELETE'}; {CACHE_V1}")
    connection.execute("INSERT INTO cache_v1 VALUES (?, ?, ?, ?, ?, ?)", *rocfft_rows({OURS: B0}))
    if is_logged:
        connection.commit()
    return closing(connection)


@pytest.mark.parametrize("is_logged", [True, False])
def test_a_database_with_a_journal_is_named_and_left_alone(tmp_path, is_logged):
    with in_use(tmp_path / "fft.db", is_logged=is_logged):
        before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        result = next(each for each in hotswap.rewrite_tree(tmp_path).files if each.path == "fft.db")
        assert result.status == "unreadable"
        assert "may be in fft.db-" in result.reasons[0]
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    with pytest.raises(hotswap.BadInput, match=r"may be in fft\.db-"):
        hotswap.rewrite(wheel(before))


def test_a_closed_database_in_wal_mode_stays_in_that_mode(tmp_path):
    with in_use(tmp_path / "fft.db"):
        pass
    hotswap.rewrite_tree(tmp_path, verify=True)
    assert [path.name for path in tmp_path.iterdir()] == ["fft.db"]
    with closing(sqlite3.connect(tmp_path / "fft.db")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
        assert connection.execute("SELECT code FROM cache_v1").fetchall() == [(alone(B0),)]


def test_other_databases_pass_even_when_damaged_or_in_use(tmp_path):
    other = database("CREATE TABLE notes (text)", "notes", [("kern_db cache_v1",)])
    files = {"a.db": other, "a.db-wal": b"log", "b.db": other[:200]}
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    assert {each.status for each in hotswap.rewrite_tree(tmp_path).files} == {"other"}
    assert files.items() <= unzip(hotswap.rewrite(wheel(files | {"k.co": B0})).data).items()


def test_no_b0_code_is_left_in_free_pages():
    deletion = "PRAGMA secure_delete = OFF; DELETE FROM cache_v1 WHERE kernel_name = 'gone'"
    original = rocfft({("gone", "gfx1250"): SECOND, OURS: B0}, deletion)
    assert SECOND[:64] in original
    rewritten = hotswap.rewrite(original).data
    assert SECOND[:64] not in rewritten
    assert faults(original, rewritten) == []


def test_an_object_whose_header_is_cut_by_a_page_is_no_stray():
    padded = alone(B0).ljust(3 * 4092, b"\0")
    data = rocfft({("k" * length, "gfx1250"): padded for length in range(360, 400, 2)})
    assert data.count(padded[:52]) > data.count(padded[:64])
    assert list(Survey(lambda _: False).file(data)) == []


def test_an_object_in_another_table_is_found():
    data = rocfft({OURS: CLEAN}, f"CREATE TABLE spare (code); INSERT INTO spare VALUES (x'{B0.hex()}')")
    assert [hit.data for hit in Survey(lambda _: False).file(data)] == [B0]


@pytest.mark.parametrize("original", [miopen([B0]), rocfft({OURS: B0})], ids=["miopen", "rocfft"])
def test_a_record_that_claims_gigabytes_is_damage(original):
    # The first page's cell pointers start at 108, and a cell starts with the size of its record.
    cell = int.from_bytes(original[110:112], "big")
    with pytest.raises(hotswap.BadInput, match="is damaged"):
        hotswap.rewrite(original[:cell] + b"\xff" * 18 + original[cell + 18 :])
