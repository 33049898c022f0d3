#!/usr/bin/env bash
# DokuWiki with its plain-file user store.
. "$(dirname "$0")/lib.sh"

install_app() { apt_install php-cli dokuwiki; }

run_app() {
	mkdir -p conf data/{attic,cache,index,locks,log,media,media_attic,media_meta,meta,pages,tmp}
	cat >conf/local.php <<PHP
<?php
\$conf['savedir'] = '$DIR/data';
\$conf['useacl'] = 1;
\$conf['updatecheck'] = 0;
\$conf['dnslookups'] = 0;
PHP
	printf '*\t@ALL\t1\n*\t@user\t8\n' >conf/acl.auth.php
	for u in alice bob; do
		echo "$u:$(php -r 'echo password_hash(getenv("PASSWORD"), PASSWORD_BCRYPT);'):${u^}:$u@example.test:user"
	done >conf/users.auth.php
	echo "<?php define('DOKU_CONF', '$DIR/conf/');" >prepend.php
	publish /usr/share/dokuwiki
	serve_php -d auto_prepend_file="$DIR/prepend.php"
}

main "$@"
