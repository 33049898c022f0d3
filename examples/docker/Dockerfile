# From the repository's root: docker build -f examples/docker/Dockerfile .

FROM golang:1.27 AS build
WORKDIR /src
COPY . .
RUN go run github.com/caddyserver/xcaddy/cmd/xcaddy@v0.4.5 build $(cat xcaddy.txt)

FROM caddy:2
COPY --from=build /src/caddy /usr/bin/caddy
