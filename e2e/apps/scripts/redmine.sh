#!/usr/bin/env bash
# Redmine on a copy of the empty SQLite database that Debian's package creates,
# which only root and the group www-data can read.
. "$(dirname "$0")/lib.sh"

install_app() { apt_install redmine-sqlite redmine ruby-webrick; }

run_app() {
	mkdir config log tmp
	cp /var/lib/dbconfig-common/sqlite3/redmine/instances/default/redmine_default db.sqlite
	echo "production: {adapter: sqlite3, database: $DIR/db.sqlite, timeout: 5000}" >config/database.yml
	secret >config/secret_key.txt
	cat >serve.rb <<'RB'
require 'webrick'
webrick = $LOAD_PATH.grep(/webrick/) # Bundler drops it, since Redmine's Gemfile names no server.
require '/usr/share/redmine/config/environment'
$LOAD_PATH.concat(webrick)

Setting.autologin = 7
%w[alice bob].each do |name|
  User.create!(login: name, firstname: name.capitalize, lastname: 'Example', mail: "#{name}@example.test", password: ENV['PASSWORD'])
end
app = Rack::URLMap.new("#{ENV['PREFIX']}/" => Rails.application)
Rack::Handler::WEBrick.run(app, Host: '127.0.0.1', Port: ENV['PORT'])
RB
	[[ -z $PREFIX ]] || export RAILS_RELATIVE_URL_ROOT=$PREFIX
	# Debian looks for an instance's files in /usr/share/redmine/instances/NAME.
	REDMINE_INSTANCE=../../../..$DIR RAILS_ENV=production exec /usr/bin/ruby serve.rb
}

main "$@"
