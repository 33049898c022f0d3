package handlers

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"go.uber.org/zap"

	"github.com/caddysessions/caddy-sessions/session"
)

// maxFormSize is ample, since forms carry only an action and an id or a duration.
const maxFormSize = 4 << 10

var (
	//go:embed pages/*.html
	templateFiles embed.FS
	//go:embed pages/style.css
	styleFile string

	messagePage = parsePage("message.html")

	// contentPolicy allows our one stylesheet and our own forms, and nothing else.
	contentPolicy = func() string {
		sum := sha256.Sum256([]byte(styleFile))
		return "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'; " +
			"img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
	}()
)

func parsePage(file string) *template.Template {
	return template.Must(template.New(file).Funcs(template.FuncMap{
		"stylesheet": func() template.CSS { return template.CSS(styleFile) },
		"printable":  printable,
		"device":     session.Device,
		"bytes":      byteSize,
		"comma":      humanize.Comma,
		"relative":   relative,
		"withCode":   withCode,
	}).ParseFS(templateFiles, "pages/layout.html", "pages/"+file))
}

// printable spells out the characters that would show as nothing, or turn the
// text around, so that one name cannot pass for another.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) || r == utf8.RuneError }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

var backquoted = regexp.MustCompile("`([^`]+)`")

// withCode escapes text, and sets what it has in backquotes as code.
func withCode(text string) template.HTML {
	return template.HTML(backquoted.ReplaceAllString(template.HTMLEscapeString(text), "<code>$1</code>"))
}

func relative(t time.Time) string { return session.Relative(t, time.Now()) }

func byteSize(n int64) string { return humanize.IBytes(uint64(n)) }

// A message is a page with nothing but a few words. As an error, it is one
// that the visitor may read.
type message struct {
	status            int
	Title, Text, Link string
}

func (m message) Error() string { return m.Text }

// The links and redirects of a page are only ever a query, which works
// whatever handle_path or a rewrite has done to its path.
const samePage = "?"

func badForm(text string) error {
	return message{http.StatusBadRequest, "That did not work", text, samePage}
}

var errUnknownAction = badForm("The form names no action that this page has. Load the page again and use its buttons.")

// A view shows itself on GET, and acts on the forms that it posts to itself.
type view interface {
	show(w http.ResponseWriter, r *http.Request) error
	act(w http.ResponseWriter, r *http.Request, form url.Values) error
}

// serveView answers a request to v. Errors that are not messages are the store's.
func serveView(w http.ResponseWriter, r *http.Request, v view, logger *zap.Logger) error {
	err := dispatch(w, r, v)
	if err == nil {
		return nil
	}
	m, ok := errors.AsType[message](err)
	if !ok {
		logger.Error("the page could not use the session store", zap.Error(err))
		m = message{http.StatusServiceUnavailable, "Sessions are unavailable",
			"The session store did not answer, so do not count on any change that you asked for. Try again in a moment.", samePage}
	}
	return m.render(w)
}

func dispatch(w http.ResponseWriter, r *http.Request, v view) error {
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		return v.show(w, r)
	case http.MethodPost:
		// SameSite would not do: it trusts sibling subdomains, and basic_auth ignores it.
		if new(http.CrossOriginProtection).Check(r) != nil {
			return message{http.StatusForbidden, "Nothing was changed", "That form came from another site. Use the buttons on this page.", samePage}
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxFormSize)
		if r.ParseForm() != nil {
			return badForm(fmt.Sprintf("The form is malformed, or larger than %d bytes. Use the buttons on this page.", maxFormSize))
		}
		return v.act(w, r, r.PostForm)
	}
	w.Header().Set("Allow", "GET, HEAD, POST")
	return message{http.StatusMethodNotAllowed, "Method not allowed", "This page takes GET, HEAD and POST.", samePage}
}

func (m message) render(w http.ResponseWriter) error { return render(w, m.status, messagePage, m) }

func render(w http.ResponseWriter, status int, page *template.Template, data any) error {
	var body bytes.Buffer
	if err := page.ExecuteTemplate(&body, "layout", data); err != nil {
		return err
	}
	header := w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Frame-Options", "DENY")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	// With no-referrer, our own posts would have a null Origin.
	header.Set("Referrer-Policy", "same-origin")
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // a visitor who has left is no fault
	return nil
}

// showAgain ends an action, so that a reload does not repeat it. The outcome
// travels as a word and a number, which leaves a forged link no text to inject.
func showAgain(w http.ResponseWriter, query url.Values, done string, n int) {
	query.Set("done", done)
	query.Set("n", strconv.Itoa(n))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Location", samePage+query.Encode())
	w.WriteHeader(http.StatusSeeOther)
}

// outcome returns what showAgain was told, with the number as a count of nouns.
func outcome(query url.Values, noun string) (done, count string) {
	n, _ := strconv.Atoi(query.Get("n"))
	return query.Get("done"), english.Plural(n, noun, "")
}
