//go:build linux || darwin || freebsd

package boltstore

import "syscall"

// diskFree returns the bytes that an ordinary user may still write, or -1.
func diskFree(dir string) int64 {
	var fs syscall.Statfs_t
	if syscall.Statfs(dir, &fs) != nil || fs.Blocks == 0 {
		return -1
	}
	return max(int64(fs.Bavail), 0) * int64(fs.Bsize) //nolint:unconvert // its type differs by system
}
