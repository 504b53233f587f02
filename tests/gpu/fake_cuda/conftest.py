import os

collect_ignore_glob = [] if os.environ.get("FAKE_LIBCUDA") else ["test_*"]
