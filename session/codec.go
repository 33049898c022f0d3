package session

import (
	"encoding/binary"
	"errors"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// A coder reads or writes the stored format. Each type lists its fields once,
// in a code method that serves both ways. Writing changes no value.
type coder struct {
	reading bool
	out     []byte
	in      string // what is read shares this one allocation
	bad     bool
}

type coded interface{ code(*coder) }

var errMalformed = errors.New("malformed stored data")

func encode(v coded) []byte {
	c := coder{out: make([]byte, 0, 256)}
	v.code(&c)
	return c.out
}

func decode(data []byte, v coded) error {
	c := coder{reading: true, in: string(data)}
	if v.code(&c); c.bad || c.in != "" {
		return errMalformed
	}
	return nil
}

func (c *coder) take(n uint64) string {
	if n > uint64(len(c.in)) {
		c.bad, n = true, uint64(len(c.in))
	}
	taken := c.in[:n]
	c.in = c.in[n:]
	return taken
}

// number codes an integer as a varint.
func number[T ~int64 | ~uint64 | ~uint8](c *coder, v *T) {
	if !c.reading {
		c.out = binary.AppendUvarint(c.out, uint64(*v))
		return
	}
	x, n := binary.Uvarint([]byte(c.in[:min(len(c.in), binary.MaxVarintLen64)]))
	c.bad = c.bad || n <= 0
	*v, c.in = T(x), c.in[max(n, 0):]
}

func (c *coder) text(v *string) {
	n := uint64(len(*v))
	if number(c, &n); c.reading {
		*v = c.take(n)
	} else {
		c.out = append(c.out, *v...)
	}
}

func (c *coder) fixed(v []byte) {
	if c.reading {
		copy(v, c.take(uint64(len(v))))
	} else {
		c.out = append(c.out, v...)
	}
}

// flags codes booleans as the bits of one number, lowest first.
func (c *coder) flags(vs ...*bool) {
	var bits uint64
	for i, v := range vs {
		if *v {
			bits |= 1 << i
		}
	}
	if number(c, &bits); c.reading {
		for i, v := range vs {
			*v = bits>>i&1 == 1
		}
	}
}

func list[S ~[]T, T any](c *coder, vs *S, code func(*T)) {
	n := uint64(len(*vs))
	if number(c, &n); c.reading && n > 0 {
		if n > uint64(len(c.in)) {
			c.bad = true
			return
		}
		*vs = make(S, n)
	}
	for i := 0; i < len(*vs) && !c.bad; i++ {
		code(&(*vs)[i])
	}
}

func (s *State) code(c *coder) {
	c.flags(&s.sourced, &s.provisional, &s.Shape.Persistent, &s.Shape.CrossSite, &s.Shape.Partitioned)
	for _, v := range [...]*string{&s.Tenant, &s.User, &s.IP, &s.UserAgent} {
		c.text(v)
	}
	for _, v := range [...]*int64{&s.Created, &s.since, &s.idle, &s.lifetime, &s.Asked, &s.Doubt} {
		number(c, v)
	}
	number(c, &s.Version)
	number(c, &s.Issued)
	list(c, &s.views, func(v *view) {
		child := v.parent != digest{}
		c.flags(&v.pending, &child)
		if c.fixed(v.key[:]); child {
			c.fixed(v.parent[:])
		}
		number(c, &v.until)
		list(c, &v.cookies, func(cookie *jar.Cookie) { c.cookie(cookie, s.Tenant) })
	})
}

func (c *coder) cookie(v *jar.Cookie, tenant string) {
	elsewhere := v.Domain != tenant
	c.flags(&v.HostOnly, &v.Secure, &v.HTTPOnly, &v.Partitioned, &elsewhere)
	c.text(&v.Name)
	c.text(&v.Value)
	c.text(&v.Path)
	if elsewhere {
		c.text(&v.Domain)
	} else if c.reading {
		v.Domain = tenant
	}
	number(c, &v.Expires)
	number(c, &v.SameSite)
	number(c, &v.Mode)
	number(c, &v.Rank)
}

func (n *notice) code(c *coder) {
	c.flags(&n.flush, &n.checkpoint, &n.restated)
	c.text(&n.hello)
	list(c, &n.facts, func(f *fact) {
		number(c, &f.kind)
		for _, v := range [...]*string{&f.subject, &f.tenant, &f.except, &f.label} {
			c.text(v)
		}
		number(c, &f.at)
		number(c, &f.until)
		number(c, &f.mode)
		number(c, &f.rank)
	})
	list(c, &n.ended, func(e *ended) {
		c.fixed(e.id[:])
		number(c, &e.until)
	})
	list(c, &n.changed, func(ch *changed) {
		c.fixed(ch.id[:])
		number(c, &ch.version)
	})
	list(c, &n.moved, func(mv *moved) {
		c.fixed(mv.from[:])
		c.fixed(mv.to[:])
	})
}
