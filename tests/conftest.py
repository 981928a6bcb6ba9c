import signal

import pytest
from hypothesis import HealthCheck, settings
from models import saved, small_cnn

import pzkm

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("browser")
# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cnn_onnx(tmp_path):
    return saved(small_cnn(), tmp_path / "cnn.onnx")


@pytest.fixture
def cnn_pzkm(cnn_onnx):
    pzkm.convert(cnn_onnx, cnn_onnx.with_suffix(".pzkm"))
    return cnn_onnx.with_suffix(".pzkm")
