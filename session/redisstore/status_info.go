package redisstore

import (
	"cmp"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
)

// info has the fields of INFO, or of one of its values.
type info map[string]string

func parseInfo(text string) info { return parseFields(text, "\n", ":") }

func parseFields(text, between, within string) info {
	fields := make(info)
	for field := range strings.SplitSeq(text, between) {
		if name, value, ok := strings.Cut(strings.TrimSpace(field), within); ok {
			fields[name] = value
		}
	}
	return fields
}

// decimal returns zero for a field that the server does not have.
func (i info) decimal(name string) float64 {
	n, _ := strconv.ParseFloat(i[name], 64)
	return n
}

func (i info) number(name string) int64 { return int64(i.decimal(name)) }

func (i info) server() session.Server {
	s := session.Server{
		Role:             session.Master,
		UsedMemory:       i.number("used_memory"),
		UsedMemoryRSS:    i.number("used_memory_rss"),
		MaxMemory:        i.number("maxmemory"),
		MaxMemoryPolicy:  i["maxmemory_policy"],
		EvictedKeys:      i.number("evicted_keys"),
		ExpiredKeys:      i.number("expired_keys"),
		KeyspaceHits:     i.number("keyspace_hits"),
		KeyspaceMisses:   i.number("keyspace_misses"),
		ConnectedClients: i.number("connected_clients"),
		OpsPerSec:        i.number("instantaneous_ops_per_sec"),
		Persistence:      i.persistence(nil),
		Described:        i["maxmemory"] != "",
		CPUSeconds: cmp.Or(
			i.decimal("used_cpu_sys_main_thread")+i.decimal("used_cpu_user_main_thread"),
			i.decimal("used_cpu_sys")+i.decimal("used_cpu_user")),
		Commands:   i.number("total_commands_processed"),
		MaxClients: i.number("maxclients"),
		SaveFailed: i["rdb_last_bgsave_status"] == "err" || i["aof_last_write_status"] == "err" || i["aof_last_bgrewrite_status"] == "err",
	}
	if i["role"] == "slave" {
		s.Role = session.Replica
	}
	for n := range i.number("connected_slaves") {
		if r := parseFields(i["slave"+strconv.FormatInt(n, 10)], ",", "="); r["state"] == "online" {
			follower := session.Follower{Address: net.JoinHostPort(r["ip"], r["port"]), Silent: time.Duration(r.number("lag")) * time.Second}
			if offset := r.number("offset"); offset > 0 { // zero until its first acknowledgement
				follower.Behind = max(i.number("master_repl_offset")-offset, 0)
			}
			s.Replicas = append(s.Replicas, follower)
		}
	}
	return s
}

// persistence needs the config's `save`, since INFO does not say whether snapshots are planned.
func (i info) persistence(config map[string]string) string {
	save, known := config["save"]
	switch aof := i["aof_enabled"] == "1"; {
	case aof && save != "":
		return "aof+rdb"
	case aof:
		return "aof"
	case save != "":
		return "rdb"
	case known:
		return "none"
	}
	return "unknown"
}
