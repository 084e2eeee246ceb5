"""The workflow from an alignment to contacts, mutants and samples, on a family with one planted coupling."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hsrbm_jax as hs

pytestmark = pytest.mark.slow
SITE_COUNT = 16


def read_fasta(path):
    lines = path.read_text().split()
    return lines[::2], np.array(list(map(list, lines[1::2])))


@pytest.fixture(scope="module")
def directory(tmp_path_factory, hsrbm):
    """Sites 3 and 11 are equal and site 1 is mostly A. A third of the file is copies of one sequence."""
    directory, generator = tmp_path_factory.mktemp("family"), np.random.default_rng(0)
    rows = generator.choice(list("ADEK-"), (600, SITE_COUNT))
    rows[:, 10], rows[:360, 0], rows[400:] = rows[:, 2], "A", "K"
    (directory / "family.fasta").write_text("".join(f">s{index}\n{''.join(row)}\n" for index, row in enumerate(rows)))
    (directory / "wild.a2m").write_text(">wild/20-37\nmkADE-ADEKADeEKADEK\n")
    hsrbm("train", f"--data={directory}/family.fasta", "--hidden=8", "--epochs=200", f"--out={directory}/run")
    return directory


@pytest.fixture
def run_command(directory, hsrbm, monkeypatch):
    monkeypatch.chdir(directory)
    return lambda name, *flags: hsrbm(name, "--run=run", "--overwrite", *flags)


def test_an_alignment_gets_drelu_units_in_the_zero_sum_gauge_and_its_report_sections(directory):
    machine = hs.load(directory / "run").machine
    assert np.abs(machine.layers[1].threshold).max() > 0.01
    assert_allclose(np.reshape(machine.weights[0], (SITE_COUNT, 5, 8)).sum(1), 0, atol=1e-5)
    report = (directory / "run" / "report.html").read_text()
    assert all(title in report for title in ("Sequence logos", "Contact map", "site frequencies", "Sample novelty"))


def test_the_planted_coupling_is_the_first_contact(directory, run_command):
    run_command("contacts", "--out=contacts.csv")
    contacts = pd.read_csv(directory / "contacts.csv")
    assert len(contacts) == SITE_COUNT * (SITE_COUNT - 1) // 2
    assert (contacts.site_i[0], contacts.site_j[0]) == (3, 11)
    assert contacts.score[0] > 5 * contacts.score[1]
    run_command("contacts", "--out=contacts.csv", "--data=family.fasta", "--min_separation=5")
    distant = pd.read_csv(directory / "contacts.csv")
    assert_allclose(distant.score, contacts.score[contacts.site_j - contacts.site_i >= 5])


def test_mutants_are_numbered_by_the_header_and_a_compensating_pair_scores_higher(directory, run_command):
    run_command("mutations", "--data=wild.a2m", "--homologs=0", "--out=scan.csv")
    scan = pd.read_csv(directory / "scan.csv", index_col="mutant").score
    assert (len(scan), scan.index[0], scan.index[-1]) == (15 * 3, "A22D", "K37E")
    (directory / "variants.csv").write_text("fitness,mutant\n1,E24K\n2,E24K:E32K\n3,M20A\n")
    run_command("mutations", "--data=wild.a2m", "--variants=variants.csv", "--homologs=0", "--out=listed.csv")
    single, double, unaligned = pd.read_csv(directory / "listed.csv").score
    assert single == pytest.approx(scan["E24K"], abs=1e-3)
    assert single < double - 3
    assert np.isnan(unaligned)
    run_command("mutations", "--data=wild.a2m", "--variants=variants.csv", "--out=listed.csv")
    averaged_single, averaged_double, _ = pd.read_csv(directory / "listed.csv").score
    assert single + 1 < averaged_single < averaged_double - 1  # only some homologs have E at the coupled site


def test_samples_follow_the_weighted_family_the_temperature_and_the_fixed_sites(directory, run_command):
    def draw_samples(*flags):
        run_command("sample", "--count=400", "--out=samples.fasta", *flags)
        return read_fasta(directory / "samples.fasta")[1]

    samples = draw_samples()
    assert samples.shape == (400, SITE_COUNT)
    assert (samples[:, 0] == "A").mean() == pytest.approx(0.92, abs=0.05)  # 0.61 without weights
    assert (samples[:, 2] == samples[:, 10]).mean() > 0.9
    assert (draw_samples("--temperature=4")[:, 0] == "A").mean() < 0.6
    fixed = draw_samples("--data=wild.a2m", "--fixed_sites=2-3,16")
    assert (fixed[:, [1, 2, 15]] == np.array([list("DEK")])).all()
    assert (fixed[:, 10] == "E").mean() > 0.9
    assert len(set(fixed[:, 5])) == 5


def test_unknown_residues_are_filled_under_their_headers(directory, run_command):
    (directory / "later.fasta").write_text(">first\nADEKADEKADXKADEK\n" * 400)
    run_command("sample", "--data=later.fasta", "--steps=100", "--out=filled.fasta")
    headers, filled = read_fasta(directory / "filled.fasta")
    assert set(headers) == {">first"}
    assert {"".join(row) for row in np.delete(filled, 10, axis=1)} == {"ADEKADEKADKADEK"}
    assert (filled[:, 10] == "E").mean() > 0.9


def test_the_defaults_do_not_memorise_a_small_family(tmp_path, hsrbm):
    rows = np.random.default_rng(0).choice(list("ADEFHIKL"), (40, 30))
    (tmp_path / "small.fasta").write_text("".join(f">s{index}\n{''.join(row)}\n" for index, row in enumerate(rows)))
    hsrbm("train", f"--data={tmp_path}/small.fasta", "--hidden=40", "--noreport", f"--out={tmp_path}/run")
    hsrbm("mutations", f"--run={tmp_path}/run", "--homologs=0", f"--out={tmp_path}/scan.csv")
    assert pd.read_csv(tmp_path / "scan.csv").score.mean() > -1  # every true effect is 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sample", "--data=wild.a2m", "--fixed_sites=9-17", "--out=x.fasta"), "sites from 1 to 16"),
        (("sample", "--fixed_sites=1", "--out=x.fasta"), "needs --data"),
        (("mutations", "--variants=absent.txt", "--out=x.csv"), "cannot read --variants"),
        (("contacts", "--min_separation=16", "--out=x.csv"), "below the 16 sites"),
    ],
)
def test_invalid_requests_are_rejected(run_command, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_command(*arguments)
