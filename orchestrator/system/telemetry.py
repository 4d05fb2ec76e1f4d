"""The settings without which Ray and MLflow contact outside hosts or listen on the LAN.

They are read at import, so they must be in the environment before it. Ray needs one thing more,
a private home: see workers/executors/ray_host.py.
"""

MLFLOW = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}

RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this means 127.0.0.1.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Else a report that reporting is off is still posted.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
