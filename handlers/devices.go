package handlers

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func (e *exchange) serveDevices() error {
	return caddyhttp.Error(http.StatusNotImplemented, caddyhttp.ErrNotImplemented)
}
