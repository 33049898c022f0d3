package session

import (
	"reflect"
	"testing"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// Records and notices are authenticated before they are decoded, but cursors
// come from clients, and the ledger file from a disk.
func FuzzDecode(f *testing.F) {
	cookies := jar.Jar{{Name: "a", Value: "b", Domain: "example.com", Expires: 1, Secure: true, Mode: jar.Mirror}}
	f.Add(encode(&State{User: "alice", Version: 2, views: []view{{cookies: cookies}, {parent: digest{1}, pending: true}}}))
	f.Add(encode(&notice{facts: []fact{blockFact("bob", forever)}, ended: []ended{{until: 1}}, changed: []changed{{}}, moved: []moved{{}}}))
	f.Add(encode(&cursor{scan: "17", surplus: []ID{{1}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, pair := range [][2]coded{{new(State), new(State)}, {new(notice), new(notice)}, {new(cursor), new(cursor)}} {
			if decode(data, pair[0]) != nil {
				continue
			}
			if err := decode(encode(pair[0]), pair[1]); err != nil || !reflect.DeepEqual(pair[0], pair[1]) {
				t.Fatalf("%+v came back as %+v (%v)", pair[0], pair[1], err)
			}
		}
	})
}
