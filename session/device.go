package session

import (
	"cmp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/medama-io/go-useragent"
)

// Device describes a User-Agent as "Firefox on Linux". For a client that is no
// browser it returns the start of the header, so escape it as any user's text.
func Device(userAgent string) string {
	const longest = 40
	agent := useragent.NewParser().Parse(userAgent) // the parser is built once, on first use
	browser, system := string(agent.Browser()), strings.Replace(string(agent.OS()), "MacOS", "macOS", 1)
	if browser != "" && system != "" {
		return browser + " on " + system
	}
	if text := []rune(userAgent); len(text) > longest {
		userAgent = string(text[:longest-1]) + "…"
	}
	return cmp.Or(browser, userAgent, "Unknown device")
}

// Relative describes a time as "5 minutes ago", "just now" or "in 2 hours".
func Relative(t, now time.Time) string {
	span := strings.TrimSpace(humanize.RelTime(t, now, "", ""))
	switch {
	case now.Sub(t).Abs() < 2*time.Second:
		return "just now"
	case t.After(now):
		return "in " + span
	}
	return span + " ago"
}
