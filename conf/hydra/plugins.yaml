# Nothing needs this file. It lets a config that lists `hydra/plugins` in its defaults compose.
