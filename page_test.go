package caddysessions_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

// playPage runs scenarios whose source is the user page.
func playPage(t *testing.T, scenarios ...scenario) {
	for i := range scenarios {
		scenarios[i].session = sources["page"]
	}
	play(t, scenarios)
}

func TestWhenThePageIsAsked(t *testing.T) {
	var scenarios []scenario
	for _, c := range []struct {
		who, method, query string
		asks               int64
	}{
		{"stranger", "POST", "status=302", 0},
		{"stranger", "GET", "set=sid=1;HttpOnly", 0},
		{"stranger", "POST", "set=sid=1;HttpOnly", 1},
		{"stranger", "GET", "set=sid=1;HttpOnly&status=302", 1},
		{"visitor", "GET", "", 0},
		{"visitor", "GET", "set=sid=2;HttpOnly", 0},
		{"visitor", "GET", "set=new=1;HttpOnly", 1},
		{"visitor", "GET", "status=302", 1},
		{"visitor", "POST", "", 1},
		{"visitor", "GET", "set=sid=;Max-Age=0", 0}, // an empty jar has no user
		{"user", "GET", "set=new=1;HttpOnly", 0},
		{"user", "GET", "status=304", 0},
		{"user", "POST", "", 0},
		{"user", "POST", "set=new=1;HttpOnly", 1},
		{"user", "GET", "status=302", 1},
		{"user", "GET", "set=sid=;Max-Age=0", 1},
	} {
		scenarios = append(scenarios, scenario{name: fmt.Sprint(c.who, " ", c.method, " ", c.query), run: func(s *site) {
			b := s.browser()
			if c.who != "stranger" {
				b.get("/", hides("sid=1"))
			}
			if c.who == "user" {
				b.login("alice").is("alice")
			}
			before := s.app.asked.Load()
			b.send(c.method, "/?"+strings.ReplaceAll(c.query, ";", "%3B"))
			b.get("/") // which would ask, had the response been held for too long
			s.equal("requests for the page", s.app.asked.Load()-before, c.asks)
		}})
	}
	playPage(t, scenarios...)
}

func TestWhatCountsAsAnAnswer(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	var scenarios []scenario
	for _, c := range []struct {
		name     string
		page     http.HandlerFunc
		isAnswer bool
	}{
		{"200 with no name", status(200), true},
		{"302", status(302), true},
		{"401", status(401), true},
		{"403", status(403), true},
		{"204", status(204), false},
		{"304", status(304), false},
		{"404", status(404), false},
		{"429", status(429), false},
		{"500", status(500), false},
		{"no response", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, false},
		{"a 200 that is cut short", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			_, _ = io.WriteString(w, `{"user":`)
		}, false},
		{"a 200 with no end", func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(chunk)
			}
		}, false},
	} {
		// An error page that looks like an answer must not be taken for one.
		const routes = "SESSION\nreverse_proxy APP\nhandle_errors {\nrespond sorry 200\n}"
		scenarios = append(scenarios, scenario{name: c.name, routes: routes, run: func(s *site) {
			b := s.loggedIn("alice")
			b.is("alice")
			s.app.setPage(c.page)
			b.get("/?status=302").is(http.StatusFound)
			s.equal("she is logged out", b.get("/").is(http.StatusOK).User == "", c.isAnswer)
			s.equal("her session is gone", len(s.sessionsOf(s.host)) == 0, c.isAnswer)
		}})
	}
	playPage(t, scenarios...)
}

func TestALoginIsHeldWithinLimits(t *testing.T) {
	if forked(t) {
		return
	}
	playPage(t,
		scenario{name: "it is listed before the browser has its header", run: func(s *site) {
			s.app.setPage(func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(1200 * time.Millisecond) // the limit is on the app's response, not on this
				s.app.me(w, r)
			})
			b := s.browser()
			res := b.open(b.request("POST", "/?login=alice&pad=100000"))
			s.lists("alice")
			s.equal("the body", strings.Count(res.read().body, " ") >= 100000, true)
		}},
		scenario{name: "a large one is sent, and named on the next request", run: func(s *site) {
			b := s.browser()
			res := b.post("/?login=alice&pad=300000").is(http.StatusOK)
			s.equal("the body", strings.HasSuffix(res.body, "\n"+strings.Repeat(" ", 300000)), true)
			s.equal("the browser's copy", res.set("auth").Value, "")
			s.lists("")
			b.is("alice")
			s.lists("alice")
		}},
		scenario{name: "a slow one is sent, and goes on when it is named", run: func(s *site) {
			b := s.browser()
			res := b.open(b.request("POST", "/?login=alice&stall=g")).is(http.StatusOK)
			s.lists("")
			b.is("alice")
			s.lists("alice")
			time.Sleep(time.Second) // in which it would have been ended
			close(s.app.gate("g").opened)
			s.equal("the body", res.read().URI, "/?login=alice&stall=g")
		}},
		scenario{name: "one that the app breaks off leaves the question open", run: func(s *site) {
			s.app.HandleFunc("/crash", func(w http.ResponseWriter, r *http.Request) {
				s.app.obey(w, r)
				w.(http.Flusher).Flush()
				panic(http.ErrAbortHandler)
			})
			b := s.browser()
			b.get("/", hides("sid=1"))
			old := b.copied()
			if res, err := b.transport.RoundTrip(b.request("POST", "/crash?adopt=alice")); err == nil {
				_, err = io.ReadAll(res.Body)
				s.equal("the browser sees that it is broken", err != nil, true)
			}
			old.is("")
		}},
	)
}

func TestAnOpenQuestion(t *testing.T) {
	// unnamed logs in while the page is broken, and returns what mends it.
	unnamed := func(s *site, b *browser, query string) (mend func()) {
		s.app.failPage(http.StatusInternalServerError)
		b.post("/?status=303&" + query).is(http.StatusSeeOther)
		return func() { s.app.setPage(s.app.me) }
	}
	playPage(t,
		scenario{name: "keeps a login unusable until it is answered", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("sid=1"))
			old := b.copied()
			mend := unnamed(s, b, "adopt=alice")
			for range 2 {
				s.equal("the app's body", b.get("/").is(http.StatusServiceUnavailable).setsNothing().body, "")
			}
			mend()
			old.is("")
			b.is("alice")
			b.is("alice")
			s.lists("alice")
		}},
		scenario{name: "keeps the jar of a failed login", run: func(s *site) {
			b := s.browser()
			b.get("/", hides("cart=1"))
			unnamed(s, b, "")()
			b.get("/").carried("cart=1")
			s.lists("")
		}},
		scenario{name: "fails none of the requests that come together", run: func(s *site) {
			b := s.browser()
			unnamed(s, b, "login=alice")()
			requests := make([]*http.Request, 6)
			for i := range requests {
				requests[i] = b.request("GET", "/")
			}
			s.app.setPage(func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(100 * time.Millisecond) // so that they overlap
				s.app.me(w, r)
			})
			inParallel(len(requests), func(i int) { b.open(requests[i]).read().is(http.StatusOK) })
			b.is("alice")
			s.lists("alice")
		}},
		scenario{name: "does not outrun a revocation", run: func(s *site) {
			b, bob := s.browser(), s.browser()
			unnamed(s, bob, "login=bob")
			mend := unnamed(s, b, "login=alice")
			s.equal("revoked", s.revoke("user=alice"), 0)
			mend()
			b.get("/").carried("")
			b.get("/").carried("")
			bob.is("bob")
			s.lists("bob")
			b.login("alice").is("alice")
		}},
		scenario{name: "does not outrun a block", run: func(s *site) {
			b := s.browser()
			mend := unnamed(s, b, "login="+s.blockedName())
			s.blockUser(s.blockedName())
			mend()
			thief := b.copied()
			b.get("/").is(http.StatusForbidden)
			thief.get("/").carried("")
			s.lists()
		}},
		scenario{name: "nor does a login that is being asked about", run: func(s *site) {
			s.app.setPage(func(w http.ResponseWriter, r *http.Request) {
				s.app.gate("g").pass(r)
				s.app.me(w, r)
			})
			b := s.browser()
			finish := s.inFlight(1, func(int) *response { return b.post("/?login=alice") })
			s.revoke("user=alice")
			finish()
			b.get("/").carried("")
			s.lists()
		}},
		scenario{name: "leaves nobody logged in under another's name", run: func(s *site) {
			b := s.loggedIn("alice")
			unnamed(s, b, "login=bob")()
			b.get("/").carried("")
			s.lists()
		}},
	)
}

func TestThePageDoesNotDisturbTheApp(t *testing.T) {
	playPage(t,
		scenario{name: "with one worker", run: func(s *site) {
			var worker sync.Mutex
			s.app.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
				worker.Lock()
				defer worker.Unlock()
				s.app.obey(w, r)
				w.(http.Flusher).Flush()
				time.Sleep(200 * time.Millisecond)
			})
			s.app.setPage(func(w http.ResponseWriter, r *http.Request) {
				if !worker.TryLock() {
					s.Error("the page was asked for while the login was running")
					return
				}
				defer worker.Unlock()
				s.app.me(w, r)
			})
			b := s.browser()
			b.post("/login?login=alice")
			b.is("alice")
			s.lists("alice")
		}},
		scenario{name: "that binds sessions to the client", run: func(s *site) {
			asked := make(chan http.Header, 10)
			s.app.setPage(func(w http.ResponseWriter, r *http.Request) {
				asked <- r.Header
				s.app.me(w, r)
			})
			b := s.browser()
			b.header = http.Header{"User-Agent": {"Firefox/140"}, "X-Forwarded-For": {"192.0.2.7"}, "X-Forwarded-Proto": {"https"}}
			// With these, a thief could make the page look anonymous.
			others := []string{"Range", "If-None-Match", "Accept-Language", "X-Requested-With", "Authorization"}
			for _, name := range others {
				b.header.Set(name, "x")
			}
			login := b.post("/?login=alice").Headers
			b.is("alice")
			page := <-asked
			for _, name := range []string{"User-Agent", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				s.equal(name, page.Get(name), login.Get(name))
			}
			for _, name := range others {
				s.equal(name, page.Get(name), "")
			}
		}},
		scenario{name: "that keeps a flash message in a cookie", run: func(s *site) {
			s.app.setPage(func(w http.ResponseWriter, r *http.Request) {
				w.Header()["Set-Cookie"] = []string{"flash=; Path=/; Max-Age=0", "state=shown; Path=/; HttpOnly"}
				s.app.me(w, r)
			})
			b := s.browser()
			b.post("/?login=alice&status=303", hides("flash=welcome"), hides("state=still-to-show"))
			s.equal("the cookies", b.get("/").pairs(), "flash=welcome; state=still-to-show")
		}},
		scenario{name: "that swaps its session id on any page", run: func(s *site) {
			s.app.setPage(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Set-Cookie", "sid=after; Path=/; HttpOnly")
				s.app.me(w, r)
			})
			b := s.browser()
			b.post("/?login=alice", hides("sid=early"))
			s.equal("the cookies", b.get("/").pairs(), "sid=after")
		}},
	)
}
