package jar_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

var now = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()

func origin(rawURL string) jar.Origin {
	u, err := url.Parse(rawURL)
	if err != nil {
		panic(err)
	}
	return jar.Origin{Host: u.Hostname(), Path: u.EscapedPath(), Secure: u.Scheme == "https"}
}

// cookies parses the lines that a browser would accept, as hidden cookies.
func cookies(from string, lines ...string) (parsed []jar.Cookie) {
	for _, line := range lines {
		if c, err := jar.Parse(line, origin(from), now, 0); err == nil {
			c.Mode = jar.Hide
			parsed = append(parsed, c)
		}
	}
	return parsed
}

const site = "https://www.example.com/dir/page"

func fill(lines ...string) jar.Jar { return jar.Jar{}.With(cookies(site, lines...), now) }

func header(j jar.Jar, to string) string { return j.Header(&jar.Request{Origin: origin(to), Now: now}) }

func TestWhatTheAppGetsBack(t *testing.T) {
	long := strings.Repeat("x", 4095)
	for _, tc := range []struct{ set, to, want string }{
		// Bytes.
		{`a={"k":1}`, site, `a={"k":1}`},
		{`a="x\054y"`, site, `a="x\054y"`},
		{"a=café\xff", site, "a=café\xff"},
		{"a[b]=x y,z", site, "a[b]=x y,z"},
		{" a \t= b=c ;", site, "a=b=c"},
		{"a=", site, "a="},
		{"lone", site, "lone"},
		{"=lone", site, "lone"},
		{"=", site, ""},
		{"a=b\x01", site, ""},
		{"a=" + long, site, "a=" + long},
		{"ab=" + long, site, ""},
		// Path.
		{"a=1", "https://www.example.com/dir", "a=1"},
		{"a=1", "https://www.example.com/dirt", ""},
		{"a=1", "https://www.example.com/", ""},
		{"a=1; Path = /x", "https://www.example.com/x/y", "a=1"},
		{"a=1; path=/x/", "https://www.example.com/x", ""},
		{"a=1; Path=/x", "https://www.example.com/X", ""},
		{"a=1; Path=/x; Path=x", site, "a=1"},
		{"a=1; Path=/" + long, site, "a=1"},
		// Domain.
		{"a=1", "https://sub.www.example.com/dir", ""},
		{"a=1; Domain=.EXAMPLE.com", "https://other.example.com/dir", "a=1"},
		{"a=1; Domain=example.com", "https://badexample.com/dir", ""},
		{"a=1; Domain=com", site, ""},
		{"a=1; Domain=other.example.com", "https://other.example.com/dir", ""},
		// Secure and prefixes.
		{"a=1; Secure", "http://www.example.com/dir", ""},
		{"a=1; SameSite=None", site, ""},
		{"__Secure-a=1", site, ""},
		{"__SECURE-a=1; Secure", site, "__SECURE-a=1"},
		{"__Host-a=1; Secure", site, ""},
		{"__Host-a=1; Secure; Path=/", site, "__Host-a=1"},
		{"__host-a=1; Secure; Path=/; Domain=example.com", site, ""},
		{"__Http-a=1; Secure", site, ""},
		{"=__Host-a=1; Secure; Path=/", site, ""},
		// Expiry.
		{"a=1; Max-Age=060", site, "a=1"},
		{"a=1; Max-Age=0", site, ""},
		{"a=1; Max-Age=-99999999999999999999", site, ""},
		{"a=1; Max-Age=99999999999999999999", site, "a=1"},
		{"a=1; Max-Age=0x", site, "a=1"},
		{"a=1; Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT", site, "a=1"},
		{"a=1; Expires=Thu, 01 Jan 1970 00:00:00 GMT", site, ""},
		// Replacement and order.
		{"a=1\nb=2\na=3", site, "a=3; b=2"},
		{"a=1\nb=2\na=; Max-Age=0\na=3", site, "b=2; a=3"},
		{"a=1; Path=/\na=2; Path=/dir/page\na=3", site, "a=2; a=3; a=1"},
		{"a=1\na=2; Domain=www.example.com", site, "a=1; a=2"},
	} {
		if got := header(fill(strings.Split(tc.set, "\n")...), tc.to); got != tc.want {
			t.Errorf("%.60q to %s: got %.60q, want %.60q", tc.set, tc.to, got, tc.want)
		}
	}
}

func TestDates(t *testing.T) {
	want := time.Date(2027, 3, 5, 7, 8, 9, 0, time.UTC).UnixMilli()
	for date, want := range map[string]int64{
		"Fri, 05 Mar 2027 07:08:09 GMT":   want,
		"Friday, 05-Mar-27 07:08:09 GMT":  want,
		"Fri Mar  5 07:08:09 2027":        want,
		"5 MARCH 2027 7:8:9 +0100":        want,
		`"2027 mar 5th 07:08:09Z"`:        want,
		"Thu, 01-Jan-70 00:00:01 GMT":     1000,
		"Mon, 01 Jan 1900 00:00:00 GMT":   1,
		"Fri, 31 Dec 9999 23:59:59 GMT":   now + 400*24*3600*1000,
		"Tue, 30 Feb 2027 07:08:09 GMT":   0,
		"Fri, 05 Mar 2027 24:08:09 GMT":   0,
		"Fri, 05 Mar 1600 07:08:09 GMT":   0,
		"Fri, 05 Mar 2027":                0,
		"Fri, 005 Mar 02027 07:08:09 GMT": 0,
		"0":                               0,
	} {
		if got := cookies(site, "a=1; Expires="+date)[0].Expires; got != want {
			t.Errorf("%s: got %d, want %d", date, got, want)
		}
	}
}

func TestExpiresFollowsTheSendersClock(t *testing.T) {
	const hour = 3600_000
	c, _ := jar.Parse("a=1; Expires=Thu, 31 Dec 2026 23:30:00 GMT", origin(site), now, -hour)
	if c.Expires != now+hour/2 {
		t.Errorf("expires in %d ms, want half an hour", c.Expires-now)
	}
}

func TestSameSite(t *testing.T) {
	j := fill("none=1; SameSite=none; Secure", "lax=1; SameSite=Lax", "unset=1", "strict=1; SameSite=STRICT")
	for want, r := range map[string]jar.Request{
		"none=1; lax=1; unset=1; strict=1": {},
		"none=1; lax=1; unset=1":           {NoStrict: true},
		"none=1":                           {NoStrict: true, NoLax: true},
	} {
		if r.Origin = origin(site); j.Header(&r) != want {
			t.Errorf("got %q, want %q", j.Header(&r), want)
		}
	}
}

func TestPassedCookiesKeepTheirPlace(t *testing.T) {
	set := cookies(site, "a=1", "theme=dark", "b=2")
	set[1].Mode = jar.Pass
	passed := []jar.Pair{{Name: "theme", Text: "theme=light"}, {Name: "late", Text: "late=1"}}
	got := jar.Jar{}.With(set, now).Header(&jar.Request{Origin: origin(site), Passed: passed})
	if want := "a=1; theme=light; b=2; late=1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFullJarKeepsTheLogin(t *testing.T) {
	for _, rank := range []jar.Rank{jar.Ordinary, jar.Likely, jar.Login} {
		login := cookies(site, "login=1")
		login[0].Rank = jar.Login
		j := jar.Jar{}.With(login, now)
		for i := range 200 {
			clutter := cookies(site, fmt.Sprintf("c%d=%s", i, strings.Repeat("x", 1000*(1-i/100))))
			clutter[0].Rank = rank
			j = j.With(clutter, now)
			if got := header(j, site); len(j) > jar.MaxCookies || len(got) > jar.MaxSize+3*len(j) || !strings.HasPrefix(got, "login=1") {
				t.Fatalf("rank %d, after %d: %d cookies, %d bytes: %.40s", rank, i, len(j), len(got), got)
			}
		}
		if newest := j[len(j)-1].Name; rank == jar.Ordinary && newest != "c199" {
			t.Errorf("the newest cookie is %s: ordinary ones go oldest first", newest)
		}
	}
}

func TestEffect(t *testing.T) {
	j := fill("a=1", "b=2; Max-Age=7200")
	for line, want := range map[string]jar.Effect{
		"a=1":               0,
		"c=; Max-Age=0":     0,
		"b=2; Max-Age=9000": 0, // later than the session lasts
		"b=2; Max-Age=60":   jar.Renewed,
		"a=2":               jar.Replaced,
		"c=3":               jar.Added,
		"a=; Max-Age=0":     jar.Deleted,
	} {
		if got := j.Effect(cookies(site, line), now, now+3600_000); got != want {
			t.Errorf("%s: got %04b, want %04b", line, got, want)
		}
	}
}

func TestFoldName(t *testing.T) {
	for name, spellings := range map[string][]string{
		"wp_auth": {"WP_Auth", "wp.auth", "wp auth", "wp[auth", "wp]auth", "wp-auth", "wp%5Fauth", "%77p+auth", "\u00a0wp_auth", "\xa0wp_auth\x85", "wp_auth%00x"},
		"a[b]":    {"a[b]junk", "a%5Bb%5D"},
		"token":   {"to\u212Aen"},
	} {
		for _, spelling := range spellings {
			if jar.FoldName(spelling) != jar.FoldName(name) {
				t.Errorf("%q is not taken for %q", spelling, name)
			}
		}
	}
	if jar.FoldName("_ga") == jar.FoldName("ga") || jar.FoldName("a[b][c]") == jar.FoldName("a[b][d]") {
		t.Error("different names were folded together")
	}
}

func TestPattern(t *testing.T) {
	for pattern, names := range map[string]map[string]bool{
		"wp-*":  {"WP_x": true, "wp-": true, "xwp-": false},
		"*ID":   {"wikiUserID": true, "IDs": false},
		"a*b*a": {"aba": true, "a.b.a": true, "ab": false, "aa": false},
		"a*a":   {"a": false},
		"sid":   {"SID": true, "sid2": false},
	} {
		for name, want := range names {
			if got := jar.NewPattern(pattern).Match(jar.FoldName(name)); got != want {
				t.Errorf("%s on %s: got %t", pattern, name, got)
			}
		}
	}
}

// On cookies that net/http can represent, its jar is a second opinion.
func TestAgreesWithNetHTTP(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(options ...string) string { return options[rng.IntN(len(options))] }
	anyURL := func() string {
		return "https://" + pick("a.example.com", "b.example.com") + pick("/", "/x", "/x/", "/x/y", "/xy/z")
	}
	for range 300 {
		var ours jar.Jar
		theirs, _ := cookiejar.New(nil)
		var history []string
		for i := range 20 {
			from := anyURL()
			line := fmt.Sprintf("%s=%d%s%s%s", pick("p", "q", "r"), i, pick("", "; Path=/", "; Path=/x", "; Path=/x/"),
				pick("", "", "; Domain=example.com"), pick("", "", "; Max-Age=0", "; Max-Age=600"))
			history = append(history, from+" "+line)
			ours = ours.With(cookies(from, line), now)
			c, _ := http.ParseSetCookie(line)
			u, _ := url.Parse(from)
			theirs.SetCookies(u, []*http.Cookie{c})

			to := anyURL()
			u, _ = url.Parse(to)
			var want []string
			for _, c := range theirs.Cookies(u) {
				want = append(want, c.String())
			}
			if got := header(ours, to); got != strings.Join(want, "; ") {
				t.Fatalf("to %s: got %q, want %q, after\n%s", to, got, want, strings.Join(history, "\n"))
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`a={"k":1}; Path=/dir; Domain=.example.com; Secure; HttpOnly; SameSite=None; Partitioned`,
		"__Host-a[b]=\"x\\054\"; expires=Thu, 01-Jan-70 00:00:01 GMT; max-age=060; path=/", "=a=b", "%00\xa0]x",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		c, err := jar.Parse(line, origin(site), now, 0)
		if folded := jar.FoldName(c.Name); !jar.NewPattern("*").Match(folded) || strings.ContainsAny(folded, " .[%=;") {
			t.Fatalf("%q folds to %q", c.Name, folded)
		}
		if err != nil {
			return
		}
		if !jar.DomainMatch("www.example.com", c.Domain) || c.Domain == "com" || c.Path[0] != '/' || c.Expires > now+400*24*3600*1000 {
			t.Fatalf("out of bounds: %+v", c)
		}
		c.Mode = jar.Hide
		got := jar.Jar{}.With([]jar.Cookie{c}, now).Header(&jar.Request{Host: c.Domain, Path: c.Path, Secure: true, Now: now})
		if strings.ContainsAny(got, ";\r\n\x00") {
			t.Fatalf("%q would be more than one cookie", got)
		}
		want := []string{c.Name + "=" + c.Value, c.Value}
		if c.Expired(now) {
			want = []string{""}
		}
		if !slices.Contains(want, got) || !strings.Contains(line, c.Value) {
			t.Fatalf("got %q back from %q", got, line)
		}
	})
}
