"""Prints where this interpreter is, and the files that it needs to run."""

import json
import os
import sys
import sysconfig

with open("/proc/self/maps") as maps:
    mapped = {line.split(None, 5)[5].strip() for line in maps if ".so" in line}
paths = sysconfig.get_paths()
loaders = [path for path in mapped if os.path.basename(path).startswith("ld-")]
executable = os.path.realpath(sys.executable)
# Extension modules load more shared libraries, from beside those that are loaded already.
folders = {os.path.dirname(path) for path in mapped} | {os.path.join(sys.base_prefix, "lib")}
libraries = [
    os.path.join(folder, name)
    for folder in folders
    if os.path.isdir(folder)
    for name in os.listdir(folder)
    if ".so" in name and not os.path.islink(os.path.join(folder, name))
]
time_zones = [path for path in (sysconfig.get_config_var("TZPATH") or "").split(os.pathsep) if path]
readable = [paths["stdlib"], paths["platstdlib"], "/etc/ld.so.cache", "/dev/urandom", *time_zones, *libraries]
print(json.dumps({"executable": executable, "runnable": [executable, *loaders], "readable": readable}))
