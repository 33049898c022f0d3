#!/usr/bin/env bash
# WordPress on a private MariaDB. The site address follows the Host header.
# PHP-FPM serves the same files, $DIR/www, on the socket $DIR/fpm.sock.
. "$(dirname "$0")/lib.sh"

install_app() {
	apt_install php-cli php-fpm php-mysql mariadb-server wordpress wordpress-l10n wordpress-theme-twentytwentythree
}

run_app() {
	start_mariadb
	sql 'CREATE DATABASE wp'
	cp -rL /usr/share/wordpress wp 2>/dev/null || true # Debian ships a few dangling links.
	cat >wp/wp-config.php <<PHP
<?php
define('DB_NAME', 'wp');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_HOST', 'localhost:$DIR/db.sock');
if ((\$_SERVER['HTTP_X_FORWARDED_PROTO'] ?? '') === 'https') \$_SERVER['HTTPS'] = 'on';
define('WP_HOME', (isset(\$_SERVER['HTTPS']) ? 'https://' : 'http://') . (\$_SERVER['HTTP_HOST'] ?? '127.0.0.1:$PORT') . '$PREFIX');
define('WP_SITEURL', WP_HOME);
define('DISABLE_WP_CRON', true);
define('AUTOMATIC_UPDATER_DISABLED', true);
\$table_prefix = 'wp_';
require_once ABSPATH . 'wp-settings.php';
PHP
	mkdir wp/wp-content/mu-plugins
	cat >wp/wp-content/mu-plugins/offline.php <<'PHP'
<?php // No update checks, pings or mail.
add_filter('pre_http_request', fn() => new WP_Error('offline', 'offline'));
add_filter('pre_wp_mail', '__return_true');
PHP
	php <<'PHP'
<?php
define('WP_INSTALLING', true);
require 'wp/wp-load.php';
require 'wp/wp-admin/includes/upgrade.php';
wp_install('Demo', 'alice', 'alice@example.test', false, '', getenv('PASSWORD'));
wp_insert_user(['user_login' => 'bob', 'user_email' => 'bob@example.test', 'user_pass' => getenv('PASSWORD'), 'role' => 'editor']);
update_option('show_avatars', 0);
PHP
	publish "$DIR/wp"
	cat >fpm.conf <<INI
error_log = $DIR/fpm.log
[www]
listen = $DIR/fpm.sock
pm = static
pm.max_children = 2
INI
	child /usr/sbin/php-fpm8.2 --nodaemonize --allow-to-run-as-root --fpm-config fpm.conf
	wait_for test -S fpm.sock
	serve_php
}

main "$@"
