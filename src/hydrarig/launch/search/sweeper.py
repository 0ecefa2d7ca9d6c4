"""`hydra/sweeper=optuna`."""

from hydrarig.launch.grid import GridSweeper


class OptunaSweeper(GridSweeper):
    def sweep(self, arguments: list[str]) -> None:
        # Not at the top: Hydra imports this module at every start.
        from hydrarig.launch.search.command import run_search

        if not run_search(self._session, self._context, self._config):
            # As in the command for one trial of a search that a preset defines.
            self._session.console.notice("nothing is swept, so this is one run and no search")
            super().sweep(arguments)
