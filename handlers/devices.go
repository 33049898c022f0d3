package handlers

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/caddysessions/caddy-sessions/session"
)

var devicesPage = parsePage("devices.html")

// devices is the page where the user of a session sees and ends their sessions.
type devices struct {
	e       *exchange
	current *session.Session
}

func (e *exchange) serveDevices() error {
	s := e.visit.Session()
	if s == nil || s.User == "" || e.visit.Over() {
		return message{http.StatusForbidden, "You are not logged in", "Log in, then come back to see your devices.", "/"}.render(e)
	}
	return serveView(e, e.r, devices{e, s}, e.logger)
}

// sessions returns the user's sessions: this one, then the most recently used.
func (d devices) sessions(ctx context.Context) ([]session.Info, error) {
	var all []session.Info
	for q := (session.Query{User: d.current.User, Tenant: d.current.Tenant, Limit: maxListSize}); ; {
		page, err := d.e.manager.List(ctx, q)
		if err != nil {
			return nil, err
		}
		all = append(all, page.Sessions...)
		if q.Cursor = page.Next; q.Cursor == "" {
			break
		}
	}
	// List ignores letter case, but to the app Alice may be another person than alice.
	all = slices.DeleteFunc(all, func(s session.Info) bool { return s.User != d.current.User || s.Tenant != d.current.Tenant })
	current := d.current.ID.String()
	slices.SortFunc(all, func(a, b session.Info) int {
		switch current {
		case a.ID:
			return -1
		case b.ID:
			return 1
		}
		return b.LastSeen.Compare(a.LastSeen)
	})
	return all, nil
}

func (d devices) show(w http.ResponseWriter, r *http.Request) error {
	sessions, err := d.sessions(r.Context())
	if err != nil {
		return err
	}
	var notice string
	if done, count := outcome(r.URL.Query(), "device"); done == "logout" {
		notice = "Logged out " + count + "."
	}
	return render(w, http.StatusOK, devicesPage, struct {
		User, Tenant, Current, Notice string
		Sessions                      []session.Info
	}{d.current.User, d.current.Tenant, d.current.ID.String(), notice, sessions})
}

func (d devices) act(w http.ResponseWriter, r *http.Request, form url.Values) error {
	current, id := d.current.ID.String(), form.Get("id")
	switch action := form.Get("do"); {
	case action == "logout_others":
		return d.revoke(w, r, func(s session.Info) bool { return s.ID != current })
	case action != "logout":
		return errUnknownAction
	case id != current:
		return d.revoke(w, r, func(s session.Info) bool { return s.ID == id })
	}
	// A revocation would cut this very request.
	if err := d.e.visit.Logout(); err != nil {
		return err
	}
	return message{http.StatusOK, "You are logged out", "This device is no longer logged in.", "/"}.render(w)
}

// revoke ends the chosen sessions. It chooses among the user's own, so
// another's id is no different from one that has ended.
func (d devices) revoke(w http.ResponseWriter, r *http.Request, chosen func(session.Info) bool) error {
	sessions, err := d.sessions(r.Context())
	if err != nil {
		return err
	}
	var ids []session.ID
	for _, s := range sessions {
		if id, err := session.ParseID(s.ID); err == nil && chosen(s) {
			ids = append(ids, id)
		}
	}
	var n int
	if ids != nil {
		if n, err = d.e.manager.Revoke(session.Filter{IDs: ids}, "devices page, "+d.current.User); err != nil {
			return err
		}
	}
	showAgain(w, url.Values{}, "logout", n)
	return nil
}
