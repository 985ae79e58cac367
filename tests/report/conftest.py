import pytest
import report_samples


@pytest.fixture
def story(tmp_path):
    return report_samples.story(tmp_path / "my project")


@pytest.fixture
def model(tmp_path):
    return report_samples.File(tmp_path / "model.py", report_samples.SOURCE)
