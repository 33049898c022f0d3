#!/usr/bin/env bash
# MediaWiki on SQLite. The site address follows the Host header.
. "$(dirname "$0")/lib.sh"

install_app() { apt_install php-cli php-sqlite3 php-mbstring php-intl php-xml mediawiki; }

run_app() {
	local maintenance=/usr/share/mediawiki/maintenance
	export MW_CONFIG_FILE=$DIR/LocalSettings.php
	php "$maintenance/install.php" --confpath "$DIR" --dbtype sqlite --dbpath "$DIR/db" --dbname wiki \
		--scriptpath "$PREFIX" --pass "$PASSWORD" Demo alice >install.log
	cat >>LocalSettings.php <<PHP
\$wgServer = WebRequest::detectProtocol() . '://' . (\$_SERVER['HTTP_HOST'] ?? '127.0.0.1:$PORT');
\$wgCacheDirectory = '$DIR/cache';
\$wgJobRunRate = 0;
PHP
	php "$maintenance/createAndPromote.php" bob "$PASSWORD"
	publish /usr/share/mediawiki
	serve_php
}

main "$@"
