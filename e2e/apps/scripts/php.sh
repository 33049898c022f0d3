#!/usr/bin/env bash
# A naive session_start() app: it keeps one session ID across login and logout.
. "$(dirname "$0")/lib.sh"

install_app() { apt_install php-cli; }

run_app() {
	mkdir www
	cat >www/login.php <<'PHP'
<?php
session_start();
if (in_array($_POST['username'] ?? '', ['alice', 'bob'], true) && ($_POST['password'] ?? '') === getenv('PASSWORD')) {
    $_SESSION['user'] = $_POST['username'];
    header('Location: /');
    exit;
}
?>
<form method="post"><input name="username"><input type="password" name="password"><button>Log in</button></form>
PHP
	cat >www/logout.php <<'PHP'
<?php
session_start();
session_destroy();
header('Location: /login.php');
PHP
	cat >www/index.php <<'PHP'
<?php
session_start();
if (isset($_SESSION['user'])) echo "Hello, {$_SESSION['user']}!";
else header('Location: /login.php');
PHP
	serve_php
}

main "$@"
