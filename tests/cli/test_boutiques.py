import json
import shlex

import pytest
from boutiques import bosh
from boutiques.invocationSchemaHandler import InvocationValidationError
from boutiques.validator import validate_descriptor

from bidsapp.cli.boutiques import descriptor
from bidsapp.cli.main import build_request
from bidsapp.cli.parser import build_parser, parse_arguments

REQUIRED = {"bids_dir": "/in", "output_dir": "/my out", "analysis_level": "participant"}


def command(**values):
    invocation = json.dumps(REQUIRED | values)
    simulated = bosh(["exec", "simulate", json.dumps(descriptor()), "-i", invocation])
    return shlex.split(simulated.shell_command)


def test_bosh_accepts_the_descriptor():
    assert validate_descriptor(json.loads(json.dumps(descriptor())))["name"] == "bidsapp"


def test_it_offers_one_flag_for_each_option_of_the_parser():
    offered = {each.get("command-line-flag") for each in descriptor()["inputs"]}
    flags = [set(action.option_strings) for action in build_parser()._actions]
    missing = [names for names in flags if names and len(names & offered) != 1]
    assert missing == [{"-h", "--help"}, {"--version"}]


def test_an_invocation_becomes_the_request_that_it_describes():
    program, *arguments = command(participant_label=["01", "02"], nprocs=3, dry_run=True)
    request = build_request(parse_arguments(arguments))
    assert program == "bidsapp"
    assert str(request.settings.output_dir) == "/my out"
    assert request.settings.selection.participant_label == ("01", "02")
    assert (request.execution.nprocs, request.execution.dry_run) == (3, True)


@pytest.mark.parametrize("bad", [{"nprocs": -1}, {"device": "abacus"}])
def test_bounds_and_choices_reach_bosh(bad):
    with pytest.raises(InvocationValidationError):
        command(**bad)
