import json
import shutil
from pathlib import Path

import pytest
from client import Profile, Relay

SAMPLES = Path(__file__).parent / "samples"
PASSPHRASE = {"ODW_PASSPHRASE": "a public sample"}


def copy(source, target):
    """Git keeps no permissions, and keys must be private."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    for path in (target, *target.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    return target


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(params=sorted(path.name for path in SAMPLES.glob("version-*")))
def sample(request, tmp_path):
    """A copy of one version's samples."""
    return copy(SAMPLES / request.param, tmp_path / "sample")


@pytest.fixture
def expected(sample):
    reported = json.loads((sample / "expected.json").read_text())
    for row in reported["directory"]:
        del row["status"]  # Presence is not stored.
    return reported


@pytest.fixture
async def relay(sample):
    """Today's relay, on the sample's data."""
    async with Relay(sample) as running:
        yield running


@pytest.fixture
def profiles(sample, relay, home):
    """ANNA, GOLD with its encrypted key, and ANNA's halted agent, all pointed at this test's relay."""
    copy(sample / "home", home.path)
    copy(sample / "home/anna.agents/ada/default", home.path / "ada")
    for file in home.path.rglob("profile.json"):
        edit(file, relay=relay.url)
    anna, gold, ada = (Profile(home, code) for code in ("ANNA", "GOLD", "ada"))
    gold.env = PASSPHRASE
    return anna, gold, ada
