#!/usr/bin/env bash
# Gitea on SQLite. Under a PREFIX, it expects the proxy to strip that from requests.
. "$(dirname "$0")/lib.sh"

install_app() {
	apt_install git
	conda_install gitea gitea=1.25
}

run_app() {
	cat >app.ini <<INI
WORK_PATH = $DIR
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = $PORT
ROOT_URL = http://localhost:$PORT$PREFIX/
PUBLIC_URL_DETECTION = auto
DISABLE_SSH = true
OFFLINE_MODE = true
GRACEFUL_HAMMER_TIME = 1s
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
SECRET_KEY = $(secret)
[cron.update_checker]
ENABLED = false
INI
	local gitea=("$E2E_HOME/gitea/bin/gitea" --work-path "$DIR" --config "$DIR/app.ini")
	export HOME=$DIR
	"${gitea[@]}" migrate >migrate.log
	for u in alice bob; do
		"${gitea[@]}" admin user create --username "$u" --email "$u@example.test" \
			--password "$PASSWORD" --must-change-password=false
	done
	exec "${gitea[@]}" web
}

main "$@"
