import os
from pathlib import Path

import pytest
from hypothesis import Phase, settings

# A failing example is not shrunk: with images, that takes minutes.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real radiographs and DICOM test files."""
    folder = os.environ.get("KUBNODE_TEST_DATA")
    if not folder:
        pytest.skip("needs real images: set KUBNODE_TEST_DATA to their folder")
    if not Path(folder).is_dir():
        pytest.fail(f"KUBNODE_TEST_DATA: {folder} is not a folder")
    return Path(folder).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip when CI is set. {report.longrepr[-1]}"
    return report
