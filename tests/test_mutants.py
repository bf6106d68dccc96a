from tests.mutants import MUTANTS, ROOT


def test_every_mutant_still_finds_the_text_that_it_breaks():
    for module, mutants in MUTANTS.items():
        source = (ROOT / "agent/policy" / f"{module}.py").read_text()
        assert not [rule for rule, text, *_ in mutants if source.count(text) != 1], module
