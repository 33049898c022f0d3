package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/coder/websocket"
)

const (
	userHeader = "X-User"

	appCookie     = "sessionid"
	appCookieSize = 52 // of its value
	// Four more cookies of this size bring a jar close to 16 KiB, which is all that it may hold.
	ballastCount, ballastSize = 4, 3900

	downloadSize = 1_000_000_000
)

var (
	page  = bytes.Repeat([]byte("x"), 512)
	chunk = bytes.Repeat([]byte("x"), 250_000)
)

// app is the backend behind every proxy. Its cookie names the user, so it keeps no state.
type app struct {
	// pages counts the pages served. Load is compared with it, which shows
	// that every response came from here without wrk having to read any.
	pages atomic.Int64
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/login":
		logIn(w, r)
		return
	case "/public":
		a.servePage(w)
		return
	}

	user := userOf(r)
	if user == "" {
		http.Error(w, "not logged in", http.StatusUnauthorized)
		return
	}
	switch r.URL.Path {
	case "/page":
		a.servePage(w)
	case "/changing":
		setAppCookie(w, user)
		w.Header().Set("X-Browser", user) // tells load.lua whose cookies these are
		a.servePage(w)
	case "/jar":
		if len(r.Header.Get("Cookie")) < ballastCount*ballastSize {
			http.Error(w, "part of the jar is missing", http.StatusBadRequest)
			return
		}
		a.servePage(w)
	case "/download":
		w.Header().Set("Content-Length", strconv.Itoa(downloadSize))
		for range downloadSize / len(chunk) {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	case "/socket":
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			<-conn.CloseRead(r.Context()).Done()
		}
	case "/me":
		_, _ = fmt.Fprintf(w, `{"name":%q}`, user)
	case "/logout":
		w.Header().Set("Set-Cookie", appCookie+"=; Path=/; Max-Age=0")
		w.Header().Set(userHeader, "")
	default:
		http.NotFound(w, r)
	}
}

func (a *app) servePage(w http.ResponseWriter) {
	a.pages.Add(1)
	w.Header().Set("Content-Type", "text/plain")
	_, _ = w.Write(page)
}

// userOf trusts the app's own cookie, or the headers in which oauth2-proxy names a user.
func userOf(r *http.Request) string {
	if _, value, ok := strings.Cut(r.Header.Get("Cookie"), appCookie+"="); ok {
		user, _, _ := strings.Cut(value, ".")
		return user
	}
	return r.Header.Get("X-Forwarded-User") + r.Header.Get("X-Auth-Request-User")
}

func logIn(w http.ResponseWriter, r *http.Request) {
	user := r.FormValue("username")
	setAppCookie(w, user)
	if r.Form.Has("ballast") {
		for i := range ballastCount {
			setCookie(w, fmt.Sprint("ballast", i), randomText(ballastSize))
		}
	}
	w.Header().Set(userHeader, user)
	http.Redirect(w, r, "/page", http.StatusFound)
}

func setAppCookie(w http.ResponseWriter, user string) {
	setCookie(w, appCookie, user+"."+randomText(appCookieSize-len(user)-1))
}

func setCookie(w http.ResponseWriter, name, value string) {
	w.Header().Add("Set-Cookie", name+"="+value+"; Path=/; HttpOnly; SameSite=Lax")
}

func randomText(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()[:size]
}
