#!/usr/bin/env bash
# JupyterHub and JupyterLab. The hub and its proxy's API listen on the two SPARE_PORTS.
. "$(dirname "$0")/lib.sh"

install_app() { conda_install jupyterhub jupyterhub=5 jupyterlab; }

run_app() {
	cat >jupyterhub_config.py <<'PY'
import os

hub_port, api_port = os.environ["SPARE_PORTS"].split()
dies_with_hub = ["setpriv", "--pdeathsig", "KILL"]  # They leave its process group.

c.JupyterHub.bind_url = f"http://127.0.0.1:{os.environ['PORT']}{os.environ['PREFIX']}/"
c.JupyterHub.hub_bind_url = f"http://127.0.0.1:{hub_port}"
c.ConfigurableHTTPProxy.api_url = f"http://127.0.0.1:{api_port}"
c.ConfigurableHTTPProxy.command = [*dies_with_hub, "configurable-http-proxy"]
c.JupyterHub.authenticator_class = "shared-password"
c.SharedPasswordAuthenticator.user_password = os.environ["PASSWORD"]
c.Authenticator.allowed_users = {"alice", "bob"}
c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = os.environ["DIR"] + "/home/{username}"
c.Spawner.cmd = [*dies_with_hub, "jupyterhub-singleuser"]
c.Spawner.environment = {"HISTFILE": ""}  # A terminal would write it while its folder is being removed.
c.Spawner.args = [
    "--allow-root",
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
PY
	PATH=$E2E_HOME/jupyterhub/bin:$PATH exec jupyterhub
}

main "$@"
