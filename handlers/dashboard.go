package handlers

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddysessions/caddy-sessions/session"
)

// Dashboard is a page where operators find, revoke and block sessions, and see
// the health of the store. It covers every tenant.
//
// It answers 403 unless an earlier handler, such as basic_auth, has set
// `{http.auth.user.id}`. The audit log names that user.
type Dashboard struct {
	app    App
	logger *zap.Logger
}

// dashboardRows is the most sessions, and the most blocks, on one page.
const dashboardRows = 50

var dashboardPage = parsePage("dashboard.html")

// CaddyModule returns the Caddy module information.
func (*Dashboard) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.session_dashboard", New: func() caddy.Module { return new(Dashboard) }}
}

// Provision sets up the handler. It does not touch the store.
func (d *Dashboard) Provision(ctx caddy.Context) error {
	app, err := ctx.App(AppName)
	if err != nil {
		return err
	}
	d.app, d.logger = app.(App), ctx.Logger()
	return nil
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	ctx := r.Context()
	operator, _ := ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer).GetString("http.auth.user.id")
	// In a route of handle_errors, that may be an app's user, named for the access log.
	if strings.TrimSpace(operator) == "" || ctx.Value(caddyhttp.ErrorCtxKey) != nil {
		return message{http.StatusForbidden, "Not authenticated", "Caddy has not authenticated this request. " +
			"Put basic_auth before session_dashboard; after forward_auth, set http.auth.user.id with vars.", ""}.render(w)
	}
	manager, err := d.app.Manager()
	if err != nil {
		return caddyhttp.Error(http.StatusServiceUnavailable, err)
	}
	requests := d.app.Requests()
	requests.Add(1)
	defer requests.Add(-1)

	query := r.URL.Query()
	return serveView(w, r, &dashboard{
		manager:  manager,
		Operator: operator,
		User:     strings.TrimSpace(query.Get("user")),
		Tenant:   strings.TrimSpace(query.Get("tenant")),
		Cursor:   query.Get("cursor"),
	}, d.logger)
}

// A dashboard is one request to the Dashboard. The search in its URL is also
// what its forms act on, since a URL can carry any name byte for byte.
type dashboard struct {
	manager              *session.Manager
	Operator             string
	User, Tenant, Cursor string

	Notice     string
	Health     session.Health
	Charts     []chart
	Page       session.Page
	Blocks     []session.Block
	MoreBlocks int64
	// Failure is why there is no Page and there are no Blocks.
	Failure error
}

func (d *dashboard) show(w http.ResponseWriter, r *http.Request) error {
	// Side by side, so that a store that hangs costs one timeout.
	var examining sync.WaitGroup
	examining.Go(func() { d.Health = d.manager.Health() })
	d.Page, d.Failure = d.manager.List(r.Context(), session.Query{User: d.User, Tenant: d.Tenant, Cursor: d.Cursor, Limit: dashboardRows})
	if d.Failure == nil {
		d.Failure = d.findBlocks()
	}
	examining.Wait()

	status := http.StatusOK
	switch {
	case errors.Is(d.Failure, session.ErrBadCursor):
		return badForm("That is not a page of the list. Start again from the first.")
	case d.Failure != nil:
		status = http.StatusServiceUnavailable // with the findings, which are needed most now
	}
	slices.Reverse(d.Page.Sessions)
	d.Charts = charts(d.Health, d.manager.History(), time.Now())
	done, count := outcome(r.URL.Query(), "session")
	d.Notice = map[string]string{
		"revoke":      "Revoked " + count + ".",
		"revoke_user": "Revoked " + count + ".",
		"block":       "Blocked the user, and revoked " + count + ".",
		"unblock":     "The user may log in again.",
	}[done]
	return render(w, status, dashboardPage, d)
}

// findBlocks finds the block of the user who was searched for, or the newest of all.
func (d *dashboard) findBlocks() error {
	blocks, err := d.manager.Blocks()
	if d.User != "" {
		blocks = slices.DeleteFunc(blocks, func(b session.Block) bool { return !strings.EqualFold(b.User, d.User) })
	}
	slices.SortStableFunc(blocks, func(a, b session.Block) int { return b.Created.Compare(a.Created) })
	d.Blocks = blocks[:min(len(blocks), dashboardRows)]
	d.MoreBlocks = int64(len(blocks) - len(d.Blocks))
	return err
}

func (d *dashboard) act(w http.ResponseWriter, _ *http.Request, form url.Values) error {
	action := form.Get("do")
	n, err := d.do(action, form, "dashboard, "+d.Operator)
	if err != nil {
		return err
	}
	search := url.Values{"user": {d.User}, "tenant": {d.Tenant}, "cursor": {d.Cursor}}
	maps.DeleteFunc(search, func(_ string, values []string) bool { return values[0] == "" })
	showAgain(w, search, action, n)
	return nil
}

func (d *dashboard) do(action string, form url.Values, by string) (revoked int, err error) {
	if action == "revoke" {
		id, err := session.ParseID(form.Get("id"))
		if err != nil {
			return 0, badForm("The form names no session: " + err.Error() + ".")
		}
		return d.manager.Revoke(session.Filter{IDs: []session.ID{id}}, by)
	}
	switch {
	case d.User == "":
		return 0, badForm("The form names no user. Search for one first.")
	case action == "revoke_user":
		return d.manager.Revoke(session.Filter{User: d.User, Tenant: d.Tenant}, by)
	case action == "unblock":
		_, err := d.manager.Unblock(d.User, by)
		return 0, err
	case action != "block":
		return 0, errUnknownAction
	}
	var length time.Duration
	if text := form.Get("for"); text != "" {
		if length, err = caddy.ParseDuration(text); err != nil || length <= 0 {
			return 0, badForm("A block lasts for a duration such as 1h or 7d, or with none until it is lifted.")
		}
	}
	return d.manager.Block(d.User, length, by)
}

// Interface guards
var (
	_ caddy.Provisioner           = (*Dashboard)(nil)
	_ caddyhttp.MiddlewareHandler = (*Dashboard)(nil)
)
