# Shared by the app scripts. Each defines install_app and run_app, then calls main "$@".
# shellcheck shell=bash
set -euo pipefail

E2E_HOME=${E2E_HOME:-$HOME/.cache/caddy-sessions-e2e}
export PREFIX=${PREFIX:-} # such as /wiki; the apps that have a preset heed it
export PASSWORD=correct-horse-9

# apt_install PACKAGE...: install system-wide, unless all are there already.
apt_install() {
	local p missing=() sudo=()
	for p; do
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$p" 2>/dev/null) == installed ]] || missing+=("$p")
	done
	((${#missing[@]})) || return 0
	((EUID == 0)) || sudo=(sudo)
	"${sudo[@]}" apt-get -qq update
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 \
		install -qq -y --no-install-recommends "${missing[@]}"
}

# conda_install NAME SPEC...: create $E2E_HOME/NAME, unless it has bin/NAME.
conda_install() {
	[[ -x $E2E_HOME/$1/bin/$1 ]] || micromamba create -q -y -p "$E2E_HOME/$1" -c conda-forge "${@:2}"
}

# npm_install NAME SPEC...: install under $E2E_HOME/NAME/node_modules.
npm_install() {
	[[ -f $E2E_HOME/$1/node_modules/.package-lock.json ]] && return
	mkdir -p "$E2E_HOME/$1"
	npm install --prefix "$E2E_HOME/$1" --no-audit --no-fund --loglevel=error "${@:2}"
}

# child COMMAND...: run in the background until this process, or what it execs, ends.
child() { setpriv --pdeathsig TERM "$@" & }

# wait_for COMMAND...: retry for up to 30 seconds.
wait_for() {
	for _ in {1..150}; do
		"$@" >/dev/null 2>&1 && return
		sleep 0.2
	done
	echo "timed out waiting for: $*" >&2
	return 1
}

secret() { od -An -N16 -tx1 /dev/urandom | tr -d ' \n'; }

# start_mariadb: a private server on the socket $DIR/db.sock, with no TCP port.
start_mariadb() {
	local opts=(--no-defaults --datadir="$DIR/db" --user="$(id -un)" --innodb-log-file-size=8M)
	mariadb-install-db "${opts[@]}" --auth-root-authentication-method=normal --skip-test-db >db.log 2>&1
	child /usr/sbin/mariadbd "${opts[@]}" --skip-networking --socket="$DIR/db.sock" 2>>db.log
	wait_for sql 'SELECT 1'
}
sql() { mariadb --no-defaults -uroot -S "$DIR/db.sock" -e "$1"; }

# publish DIRECTORY: make it the path $PREFIX of the document root $DIR/www.
publish() {
	mkdir -p "$(dirname "www$PREFIX")"
	ln -s "$1" "www$PREFIX"
}

# serve_php [OPTION...]: PHP's own one-worker server for $DIR/www, with session files in $DIR.
serve_php() {
	mkdir -p "$DIR/sessions"
	exec php -d session.save_path="$DIR/sessions" -d opcache.enable_cli=1 -S "127.0.0.1:$PORT" -t www "$@"
}

main() {
	case "${1:-}:$#" in
	install:1) install_app ;;
	run:3)
		mkdir -p "$3"
		cd "$3"
		export PORT=$2 DIR=$PWD
		run_app
		;;
	*)
		echo "usage: $0 install | run PORT DIR" >&2
		exit 2
		;;
	esac
}
