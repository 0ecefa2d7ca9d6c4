"""The tests that Hydra gives the authors of launchers."""

import pytest
from hydra import version
from hydra.test_utils import launcher_common_tests as common
from hydra.test_utils import test_utils

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def as_in_hydras_own_tests(tmp_path, monkeypatch, hydra_restore_singletons):
    monkeypatch.chdir(tmp_path)  # for the store
    version.setbase("1.1")  # under which jobs run in their folders


@pytest.mark.parametrize("launcher_name, overrides", [("hydrarig", [])])
class TestLauncher(common.LauncherTestSuite):
    pass


@pytest.mark.parametrize(
    "launcher_name, overrides", [("hydrarig", ["hydra.sweeper.max_batch_size=2"])]
)
class TestBatches(common.BatchedSweeperTestSuite):
    pass


@pytest.mark.parametrize(
    "task_launcher_cfg, extra_flags", [({}, ["-m", "hydra/launcher=hydrarig"])]
)
class TestIntegration(common.IntegrationTestSuite):
    @pytest.fixture(autouse=True)
    def job_folder_is_a_link(self, monkeypatch):
        """Where a suite expects the job folder from `os.getcwd()`, that folder must lead there."""

        def run(*, prints, expected_outputs, **named):
            if "os.getcwd()" in prints:
                folder = expected_outputs if isinstance(prints, str) else expected_outputs[-1]
                asked = f"os.path.samefile(os.getcwd(), {folder!r}) * {folder!r}"
                prints = asked if isinstance(prints, str) else [*prints[:-1], asked]
            return test_utils.integration_test(
                prints=prints, expected_outputs=expected_outputs, **named
            )

        monkeypatch.setattr(common, "integration_test", run)
