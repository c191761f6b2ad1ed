"""What TensorBoard's own backend serves to its HParams tab."""

import json

from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client


def read_tab(logdir):
    """By the name of each row: its settings, its metrics and the status of its `session`."""
    multiplexer = EventMultiplexer().AddRunsFromDirectory(str(logdir))
    multiplexer.Reload()
    context = TBContext(data_provider=MultiplexerDataProvider(multiplexer, str(logdir)))
    route = HParamsPlugin(context).get_plugin_apps()["/session_groups"]
    request = {"allowedStatuses": [0, 1, 2, 3], "sliceSize": 1000}
    rows = {}
    for group in Client(route).post(data=json.dumps(request)).json["sessionGroups"]:
        (session,) = group["sessions"]
        metrics = {x["name"]["tag"]: x["value"] for x in group["metricValues"]}
        rows[group["name"]] = group["hparams"] | metrics | {"session": session["status"]}
    return rows
