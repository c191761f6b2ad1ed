import atexit
import gc
import os
import shutil
import signal
import tempfile

import pytest

from rlapp.system.tf_import import import_tensorflow

# The processes that tests start share one compile cache, which is not the user's.
if "RLAPP_CACHE_DIR" not in os.environ:
    os.environ["RLAPP_CACHE_DIR"] = tempfile.mkdtemp(prefix="rlapp-test-cache-")
    atexit.register(shutil.rmtree, os.environ["RLAPP_CACHE_DIR"], ignore_errors=True)

# Nor is the record of trusted functions.
os.environ["XDG_DATA_HOME"] = os.path.join(os.environ["RLAPP_CACHE_DIR"], "data")  # noqa: PTH118

# A shell starts its background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Devices and threads are fixed at first use. The second logical CPU stands in for a GPU.
tf = import_tensorflow()
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
tf.config.list_logical_devices()


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        mark = item.get_closest_marker("slow_except")
        if mark and not any(word in item.callspec.id for word in mark.args):
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # Every run ends with a collection, which need not look through pytest's objects.
