package cli

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/caddysessions/caddy-sessions/session"
)

const pageSize = 1000

func list(c *invocation) error {
	limit, err := c.Flags().GetUint("limit")
	if err != nil {
		return err
	}
	all, query := session.Page{Sessions: []session.Info{}}, c.query("user", "tenant")
	seen := make(map[string]bool) // a store that is resizing may repeat a session
	for more := true; more; more = all.Next != "" && (limit == 0 || uint(len(seen)) < limit) {
		size := uint(pageSize)
		if limit > 0 {
			size = min(size, limit-uint(len(seen)))
		}
		query.Set("limit", fmt.Sprint(size))
		var page session.Page
		if err := c.call(http.MethodGet, "", query, &page); err != nil {
			return err
		}
		for _, s := range page.Sessions {
			if !seen[s.ID] {
				seen[s.ID], all.Sessions = true, append(all.Sessions, s)
			}
		}
		all.Next = page.Next
		query.Set("cursor", page.Next)
	}
	slices.SortFunc(all.Sessions, func(a, b session.Info) int { return a.Created.Compare(b.Created) })

	return c.print(all, func(p *printer) {
		if len(all.Sessions) == 0 {
			p.line("No sessions.")
			return
		}
		rows := [][]string{{"ID", "USER", "TENANT", "DEVICE", "IP", "CREATED", "LAST SEEN", "EXPIRES"}}
		for _, s := range all.Sessions {
			rows = append(rows, []string{
				s.ID, s.User, s.Tenant, session.Device(s.UserAgent), s.IP, p.when(s.Created), p.when(s.LastSeen), p.when(s.Expires),
			})
		}
		if p.table(rows); all.Next != "" {
			p.line("There may be more; raise --limit.")
		}
	})
}

func show(c *invocation) error {
	var s session.Info
	if err := c.callSession(http.MethodGet, &s); err != nil {
		return err
	}
	return c.print(s, func(p *printer) {
		exactly := func(t time.Time) string { return p.when(t) + " (" + t.Format(time.RFC3339) + ")" }
		p.table([][]string{
			{"ID", s.ID},
			{"User", s.User},
			{"Tenant", s.Tenant},
			{"Device", session.Device(s.UserAgent)},
			{"User-Agent", s.UserAgent},
			{"IP", s.IP},
			{"Created", exactly(s.Created)},
			{"Last seen", exactly(s.LastSeen)},
			{"Expires", exactly(s.Expires)},
			{"Cookies", strings.Join(s.Cookies, ", ")},
		})
	})
}

func blocks(c *invocation) error {
	var answer struct {
		Blocks []session.Block `json:"blocks"`
	}
	if err := c.call(http.MethodGet, "/blocks", nil, &answer); err != nil {
		return err
	}
	return c.print(answer, func(p *printer) {
		if len(answer.Blocks) == 0 {
			p.line("Nobody is blocked.")
			return
		}
		rows := [][]string{{"USER", "BLOCKED", "ENDS"}}
		for _, b := range answer.Blocks {
			ends := "when unblocked"
			if !b.Expires.IsZero() {
				ends = p.when(b.Expires)
			}
			rows = append(rows, []string{b.User, p.when(b.Created), ends})
		}
		p.table(rows)
	})
}

func health(c *invocation) error {
	h, err := c.fetchHealth()
	if err != nil {
		return err
	}
	c.exit = map[string]int{session.Degraded: exitDegraded, session.Down: exitDown}[h.Status]
	return c.print(h, func(p *printer) {
		summary := [][]string{{"Status", h.Status}, {"Store", h.Store}}
		if h.Status != session.Down {
			summary = append(summary, []string{"Sessions", humanize.Comma(h.Sessions)})
		}
		if f := h.File; f != nil {
			summary = append(summary, []string{"File", f.Path + " (" + size(f.Size) + ")"}, []string{"Disk free", size(f.DiskFree)})
		}
		if p.table(summary); len(h.Nodes) > 0 {
			p.line("")
			p.table(serverRows(h.Nodes))
		}
		for _, f := range h.Findings {
			p.line("")
			p.line(strings.ToUpper(f.Severity) + ": " + f.Code)
			p.paragraph(f.Message)
		}
	})
}

func serverRows(servers []session.Server) [][]string {
	rows := [][]string{{"SERVER", "ROLE", "MEMORY", "LIMIT", "POLICY", "EVICTED", "CLIENTS", "OPS/S", "CPU", "LATENCY", "PERSISTENCE"}}
	for _, s := range servers {
		row := []string{s.Address, s.Role}
		if s.UsedMemory > 0 { // or else it told nothing
			row = append(row, size(s.UsedMemory), size(cmp.Or(s.MaxMemory, -1)), s.MaxMemoryPolicy,
				humanize.Comma(s.EvictedKeys), humanize.Comma(s.ConnectedClients), humanize.Comma(s.OpsPerSec),
				fmt.Sprintf("%.0f%%", s.CPUPercent), strconv.FormatFloat(s.LatencyMS, 'f', 1, 64)+" ms", s.Persistence)
		}
		rows = append(rows, append(row, make([]string, len(rows[0])-len(row))...))
	}
	return rows
}

// size is empty for a negative number, which stands for none.
func size(bytes int64) string {
	if bytes < 0 {
		return ""
	}
	return humanize.IBytes(uint64(bytes))
}

func sessions(n int64) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), "session", "")
}
