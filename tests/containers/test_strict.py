import io

import msgpack
import pytest
from containers.formats import (
    B0,
    CLEAN,
    GFX942,
    ID,
    OTHER_ID,
    alone,
    bundle,
    compressed,
    faults,
    kpack,
    unbundle,
    unkpack,
)
from elftools.elf.elffile import ELFFile

import hotswap

STRICT = "gfx1250-strict"
# It has instructions that A0 lacks, so only the exemption can leave it unchanged.
NATIVE = B0[:48] + b"\xeb" + B0[49:]


def retargeted(data):
    return hotswap.rewrite(data, target=STRICT).data


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (ID, f"{ID}-strict"),
        (f"{ID}:xnack-", f"{ID}-strict:xnack-"),
        ("hipv4-amdgcn-amd-amdhsa-unknown-gfx1250", "hipv4-amdgcn-amd-amdhsa-unknown-gfx1250-strict"),
        ("hip-amdgpu12.50-amd-amdhsa--gfx1250:xnack-", "hip-amdgpu12.50s-amd-amdhsa--gfx1250-strict:xnack-"),
    ],
)
def test_machine_metadata_and_bundle_id_change(before, after):
    original = compressed(bundle({before: B0, OTHER_ID: GFX942}))
    members = unbundle(rewritten := retargeted(original))
    assert (list(members), members[OTHER_ID]) == ([after, OTHER_ID], GFX942)
    file = ELFFile(io.BytesIO(members[after]))
    (note,) = (note for each in file.iter_segments("PT_NOTE") for note in each.iter_notes())
    assert file["e_flags"] & 0xFF == 0xEB
    assert msgpack.unpackb(note["n_descdata"])["amdhsa.target"] == "amdgcn-amd-amdhsa--gfx1250-strict"
    assert faults(original, rewritten) == []


def test_an_object_with_nothing_to_rewrite_is_retargeted():
    assert unbundle(retargeted(bundle({ID: CLEAN})))[f"{ID}-strict"][48] == 0xEB


def test_a_kpack_architecture_changes():
    original = kpack({("a#0", "gfx1250"): B0, ("a#0", "gfx942"): GFX942})
    table, members = unkpack(rewritten := retargeted(original))
    assert members == {("a#0", STRICT): alone(B0, STRICT), ("a#0", "gfx942"): GFX942}
    assert sorted(table["gfx_arches"]) == [STRICT, "gfx942"]
    assert faults(original, rewritten) == []


@pytest.mark.parametrize("target", ["gfx1250", STRICT])
def test_an_object_built_for_it_is_exempt(target):
    original = bundle({f"{ID}-strict": NATIVE})
    assert hotswap.rewrite(original, target=target).data == original
    assert hotswap.scan(original).exempt


def test_an_entry_keeps_its_id_when_the_other_is_taken():
    rewritten = retargeted(bundle({ID: B0, f"{ID}-strict": NATIVE}))
    assert unbundle(rewritten) == {ID: alone(B0), f"{ID}-strict": NATIVE}


def test_a_shared_kpack_object_never_displaces_a_native_one():
    def share(table):
        table["toc"]["b#0"] = {"gfx1250": table["toc"]["a#0"]["gfx1250"]}

    with pytest.raises(hotswap.Refused, match="a#0 already has"):
        retargeted(kpack({("a#0", "gfx1250"): B0, ("a#0", STRICT): NATIVE}, edit=share))


@pytest.mark.parametrize(("name", "built_for"), [("gfx1250", STRICT), (STRICT, "gfx1250")])
@pytest.mark.parametrize(
    "write",
    [
        lambda name, code: bundle({f"hipv4-amdgcn-amd-amdhsa--{name}": code}),
        lambda name, code: kpack({("a#0", name): code}),
    ],
    ids=["bundle", "kpack"],
)
def test_verify_finds_a_name_that_disagrees_with_the_object(write, name, built_for):
    found = faults(write("gfx1250", B0), write(name, alone(B0, built_for)))
    assert "built for another target" in "".join(found)
