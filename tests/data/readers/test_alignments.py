import gzip

import pytest

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Schema

SEQUENCES = ["ACDEFGHIKL", "AC-EFGHI-L", "GCDEYGHVKL"]
FILES = {
    "wrapped.fasta": ">a\nACDEF\nGHIKL\n\n>b\nac-efghi-l\n>c\nGCDEYGHVKL",
    "dotted.fa": ">a\r\nACDEFGHIKL\r\n>b\r\nAC.EFGHI.L\r\n>c\r\nGCDEYGHVKL\r\n",
    "inserts.a2m": ">a\nAC..DEFGHIKL\n>b\nACgh-EFGHI-L\n>c\nGCk.DEYGHVKL\n",
    "a2m.txt": ">a\nAC..DEFGHIKL\n>b\nACgh-EFGHI-L\n>c\nGCk.DEYGHVKL\n",
    "inserts.a3m": "#10\t1\n>ss_pred\nCCHHHHHHCC\n>a\nACDEFGHIKL\n>b\nACgh-EFGHI-L\n>c\nGCDEYGHVKLk\n",
    "equal_inserts.a3m": ">a\nAkCDEFGHIKL\n>b\nAC-EFgGHI-L\n>c\nGCDEYGHVKLk\n",
    "a3m.txt": ">a\nACDEFGHIKL\n>b\nACgh-EFGHI-L\n>c\nGCDEYGHVKLk\n",
    "blocks.sto": (
        "# STOCKHOLM 1.0\n#=GF ID toy\n\na AC.DEF\nb ACw.EF\nc GC.DEY\n#=GC SS_cons CC.HHH\n\n"
        "a GHIKL\nb GHI-L\nc GHVKL\n#=GC SS_cons HHHCC\n//\n"
    ),
    "blocks.aln": (
        "CLUSTAL W (1.83) multiple sequence alignment\n\n\na    ACDEF\nb    AC-EF\nc    GCDEY\n      * * \n\n"
        "a    GHIKL\nb    GHI-L\nc    GHVKL\n     **  *\n"
    ),
    "relaxed.phy": " 3 10\na ACDEFGHIKL\nb AC-EFGHI-L\nc GCDEYGHVKL\n",
    "interleaved.phy": "3 10\na         ACDEF\nb         AC-EF\nc         GCDEY\n\nGHIKL\nGHI-L\nGHVKL\n",
    "sequential.phy": "3 10\na         ACDEF\nGHIKL\nb         AC-EF\nGHI-L\nc         GCDEY\nGHVKL\n",
}


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, name="family", **options):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
        return hs.read_data(tmp_path / f"{name}.gz", hs.ReadOptions(**options))

    return write_and_read


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_alignment(read_text, name):
    dataset = read_text(FILES[name], name)
    assert dataset.inputs.tolist() == list(map(list, SEQUENCES))
    assert dataset.take([2, 0]).row_names.tolist() == ["c", "a"]


def test_digits_and_bare_lines_are_symbols(read_text):
    assert read_text(">a\n012\n>b\n210\n").inputs.tolist() == [list("012"), list("210")]
    assert read_text("\n".join(SEQUENCES)).inputs.tolist() == list(map(list, SEQUENCES))


@pytest.mark.parametrize(
    "text", [">50K,1.5\n<=50K,2.5\n>50K,3\n", "3 10\nNA 1234\n2 7\n", "MUSCLE,FAT\n1.5,2\n2.5,3\n"]
)
def test_tables_are_not_taken_for_alignments(read_text, text):
    assert read_text(text, label="none").row_names is None


def test_sites_are_numbered_by_the_first_sequence(read_text):
    text = ">wild/24-29 type\nhpA-.CkD\n>b\n..AEgC.D\n"
    dataset = read_text(text, "family.a2m")
    assert dataset.residue_numbers == (26, None, 27, 29)
    assert dataset.reference_residues == dict(zip(range(24, 30), "HPACKD"))
    assert read_text(text, "family.a2m", ignore=("0",)).residue_numbers == (None, 27, 29)


@pytest.mark.parametrize(
    ("sequence", "options", "expected"),
    [
        ("MNXRW", {}, "MN?RW"),
        ("ACGT" * 5 + "NR", {}, "ACGT" * 5 + "??"),
        ("ABBA", {}, "ABBA"),
        ("MNXRW", {"missing": False}, "MNXRW"),
        ("ANXB", {"missing": True, "schema": Schema(4, symbols=tuple("AEFNX"))}, "ANX?"),
    ],
)
def test_ambiguity_codes_are_missing_values(read_text, sequence, options, expected):
    assert "".join(symbol or "?" for symbol in read_text(f">a\n{sequence}\n", **options).inputs[0]) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\nACDE\n>b\nACD\n", "sequence 2 has 3 symbols but the first has 4"),
        (">a\n>b\n", "no sites"),
        ("# STOCKHOLM 1.0\na ACDE\nb ACD\n//\n", "valid Stockholm"),
        ("3 4\na ACDE\nb ACDE\n", "valid Phylip"),
        ("2 5\na ACDE\nb ACDE\n", "declares 5 sites"),
    ],
)
def test_invalid_alignments_are_rejected(read_text, text, message):
    with pytest.raises(hs.InputError, match=message):
        read_text(text)


def test_beta_lactamase_sites_match_the_mutation_scan(shared_data):
    dataset = hs.read_data(shared_data / "proteins/BLAT_ECOLX.a2m.gz")
    with gzip.open(shared_data / "proteins/BLAT_ECOLX_Ranganathan2015.csv.gz", "rt") as file:
        mutants = [line.split(",")[0] for line in file if line[1].isdigit()]
    wild_type = {f"{residue}{number}" for residue, number in zip(dataset.inputs[0], dataset.residue_numbers)}
    assert sum(mutant[:-1] in wild_type for mutant in mutants) == 4807
