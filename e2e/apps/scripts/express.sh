#!/usr/bin/env bash
# express-session and passport-local, wired as in Passport's documentation.
. "$(dirname "$0")/lib.sh"

install_app() {
	npm_install express express@5 express-session@1 passport@0.7 passport-local@1
}

run_app() {
	cat >app.js <<'JS'
const express = require('express'), session = require('express-session');
const passport = require('passport'), LocalStrategy = require('passport-local');

passport.use(new LocalStrategy((name, password, done) =>
  ['alice', 'bob'].includes(name) && password === process.env.PASSWORD
    ? done(null, { name })
    : done(null, false, { message: 'Incorrect username or password.' })));
passport.serializeUser((user, done) => done(null, user.name));
passport.deserializeUser((name, done) => done(null, { name }));

const app = express();
app.use(express.urlencoded({ extended: false }));
app.use(session({ secret: require('crypto').randomUUID(), resave: false, saveUninitialized: false }));
app.use(passport.authenticate('session'));
app.get('/login', (req, res) => res.send(`<form method="post"><input name="username">
  <input type="password" name="password"><button>Log in</button></form>`));
app.post('/login', passport.authenticate('local',
  { successRedirect: '/', failureRedirect: '/login', failureMessage: true }));
app.post('/logout', (req, res, next) => req.logout(err => err ? next(err) : res.redirect('/login')));
app.get('/', (req, res) => req.user ? res.send(`Hello, ${req.user.name}!`) : res.redirect('/login'));
app.listen(process.env.PORT, '127.0.0.1');
JS
	NODE_PATH=$E2E_HOME/express/node_modules exec node app.js
}

main "$@"
