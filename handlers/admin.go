package handlers

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddysessions/caddy-sessions/session"
)

// Admin serves /sessions on Caddy's admin endpoint.
//
// It has no state: Caddy makes it before any app, and keeps it when a config fails to load.
type Admin struct{}

const (
	defaultPageSize = 100
	maxListSize     = 10_000
)

// CaddyModule returns the Caddy module information.
func (Admin) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.sessions", New: func() caddy.Module { return new(Admin) }}
}

// An endpoint answers one method on one path. Params lists what its query may have.
type endpoint struct {
	params []string
	answer func(*session.Manager, *http.Request, url.Values) (any, error)
}

// Routes implements caddy.AdminRouter.
func (Admin) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{
		{Pattern: "/sessions", Handler: methods{
			http.MethodGet:    {[]string{"user", "tenant", "limit", "cursor"}, listSessions},
			http.MethodDelete: {[]string{"user", "tenant", "except", "anonymous", "all"}, revokeSessions},
		}},
		{Pattern: "/sessions/{id}", Handler: methods{
			http.MethodGet:    {nil, showSession},
			http.MethodDelete: {nil, revokeSession},
		}},
		{Pattern: "/sessions/blocks", Handler: methods{
			http.MethodGet:    {nil, listBlocks},
			http.MethodPut:    {[]string{"user", "for"}, blockUser},
			http.MethodDelete: {[]string{"user"}, unblockUser},
		}},
		{Pattern: "/sessions/health", Handler: methods{http.MethodGet: {nil, showHealth}}},
	}
}

type methods map[string]endpoint

func (ms methods) ServeHTTP(w http.ResponseWriter, r *http.Request) error {
	e, ok := ms[r.Method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(ms)), ", ")
		w.Header().Set("Allow", allowed)
		return apiError(http.StatusMethodNotAllowed, "method not allowed; this path takes %s", allowed)
	}
	query, err := parseQuery(r, e.params)
	if err != nil {
		return err
	}
	app, err := caddy.ActiveContext().AppIfConfigured(AppName)
	if err != nil {
		return apiError(http.StatusNotFound, "the running config has no `session` directive and no `sessions` option")
	}
	m, err := app.(App).Manager()
	if err != nil {
		return caddy.APIError{HTTPStatus: http.StatusServiceUnavailable, Err: err}
	}

	answer, err := e.answer(m, r, query)
	switch {
	case errors.Is(err, session.ErrNotFound), errors.Is(err, session.ErrBadID):
		return caddy.APIError{HTTPStatus: http.StatusNotFound, Err: err}
	case errors.Is(err, session.ErrBadCursor):
		return caddy.APIError{HTTPStatus: http.StatusBadRequest, Err: err}
	case errors.Is(err, session.ErrUnavailable):
		return caddy.APIError{HTTPStatus: http.StatusServiceUnavailable, Err: err}
	case err != nil:
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	if h, ok := answer.(session.Health); ok && h.Status == session.Down {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	return json.NewEncoder(w).Encode(answer)
}

// parseQuery is strict, since a parameter that was ignored would widen a revocation.
func parseQuery(r *http.Request, params []string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, apiError(http.StatusBadRequest, "the query is malformed; percent-encode its values")
	}
	for name, values := range query {
		switch values[0] = strings.TrimSpace(values[0]); {
		case len(params) == 0:
			return nil, apiError(http.StatusBadRequest, "this call takes no parameters")
		case !slices.Contains(params, name):
			return nil, apiError(http.StatusBadRequest, "unknown parameter %q; this call takes %s", name, strings.Join(params, ", "))
		case len(values) > 1:
			return nil, apiError(http.StatusBadRequest, "%s is given more than once; make one call for each", name)
		case values[0] == "" && r.Method != http.MethodGet:
			return nil, apiError(http.StatusBadRequest, "%s is empty; give it a value", name)
		}
	}
	return query, nil
}

// apiError returns a bare value, as the admin server requires.
func apiError(status int, format string, args ...any) error {
	return caddy.APIError{HTTPStatus: status, Err: fmt.Errorf(format, args...)}
}

// caller names the admin client for the audit log.
func caller(r *http.Request) string {
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		return "admin API, " + r.TLS.PeerCertificates[0].Subject.String()
	}
	return "admin API, " + r.RemoteAddr
}

type revoked struct {
	Revoked int `json:"revoked"`
}

func listSessions(m *session.Manager, r *http.Request, query url.Values) (any, error) {
	limit := defaultPageSize
	if text := query.Get("limit"); text != "" {
		var err error
		if limit, err = strconv.Atoi(text); err != nil || limit < 1 {
			return nil, apiError(http.StatusBadRequest, "limit must be a number from 1 to %d", maxListSize)
		}
	}
	return m.List(r.Context(), session.Query{
		User: query.Get("user"), Tenant: query.Get("tenant"), Limit: min(limit, maxListSize), Cursor: query.Get("cursor"),
	})
}

func showSession(m *session.Manager, r *http.Request, _ url.Values) (any, error) {
	id, err := session.ParseID(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return m.Show(id)
}

func revokeSession(m *session.Manager, r *http.Request, _ url.Values) (any, error) {
	id, err := session.ParseID(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	n, err := m.Revoke(session.Filter{IDs: []session.ID{id}}, caller(r))
	if n == 0 && err == nil {
		err = session.ErrNotFound
	}
	return revoked{n}, err
}

func revokeSessions(m *session.Manager, r *http.Request, query url.Values) (any, error) {
	f := session.Filter{User: query.Get("user"), Tenant: query.Get("tenant"), Anonymous: query.Has("anonymous"), All: query.Has("all")}
	for _, name := range []string{"anonymous", "all"} {
		if query.Has(name) && !strings.EqualFold(query.Get(name), "true") {
			return nil, apiError(http.StatusBadRequest, "%s can only be true", name)
		}
	}
	switch narrowed := f.User != "" || f.Tenant != "" || f.Anonymous; {
	case f.All && narrowed, f.Anonymous && f.User != "":
		return nil, apiError(http.StatusBadRequest, "all=true stands alone, and anonymous=true goes with tenant only")
	case !f.All && !narrowed:
		return nil, apiError(http.StatusBadRequest, "say what to revoke: user=, tenant=, anonymous=true or all=true")
	}
	f.All = f.User == "" && !f.Anonymous
	if query.Has("except") {
		id, err := session.ParseID(query.Get("except"))
		if err != nil {
			return nil, apiError(http.StatusBadRequest, "except: %v", err)
		}
		f.Except = &id
	}
	n, err := m.Revoke(f, caller(r))
	return revoked{n}, err
}

func listBlocks(m *session.Manager, _ *http.Request, _ url.Values) (any, error) {
	blocks, err := m.Blocks()
	return map[string]any{"blocks": blocks}, err
}

var errNoUser = apiError(http.StatusBadRequest, "say whom: user=")

func blockUser(m *session.Manager, r *http.Request, query url.Values) (any, error) {
	if !query.Has("user") {
		return nil, errNoUser
	}
	var d time.Duration
	if query.Has("for") {
		var err error
		if d, err = caddy.ParseDuration(strings.ToLower(query.Get("for"))); err != nil || d <= 0 {
			return nil, apiError(http.StatusBadRequest, "for must be a duration such as 30m, 24h or 7d")
		}
	}
	n, err := m.Block(query.Get("user"), d, caller(r))
	return revoked{n}, err
}

func unblockUser(m *session.Manager, r *http.Request, query url.Values) (any, error) {
	if !query.Has("user") {
		return nil, errNoUser
	}
	was, err := m.Unblock(query.Get("user"), caller(r))
	return map[string]bool{"unblocked": was}, err
}

func showHealth(m *session.Manager, _ *http.Request, _ url.Values) (any, error) {
	return m.Health(), nil
}

var _ caddy.AdminRouter = Admin{}
