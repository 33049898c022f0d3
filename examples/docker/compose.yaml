# Caddy and Redis in front of WordPress, on https://localhost. In this folder:
#
#   printf 'SESSION_SECRET=%s\nREDIS_PASSWORD=%s\nDB_PASSWORD=%s\n' \
#     "$(openssl rand -hex 32)" "$(openssl rand -hex 16)" "$(openssl rand -hex 16)" >.env
#   docker compose up --build
#   docker compose exec caddy caddy sessions list

services:
  caddy:
    build:
      context: ../..
      dockerfile: examples/docker/Dockerfile
    ports: ["80:80", "443:443", "443:443/udp"]
    environment:
      SESSION_SECRET: ${SESSION_SECRET:?put it in .env}
      REDIS_PASSWORD: ${REDIS_PASSWORD:?put it in .env}
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - caddy:/data
    depends_on: [redis, wordpress]

  redis:
    image: redis:8
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?put it in .env}
      - --maxmemory
      - 256mb
      - --maxmemory-policy
      - volatile-lru
      - --appendonly
      - "yes"
    volumes: ["redis:/data"]

  # No published port: an app that can be reached around Caddy is not protected.
  wordpress:
    image: wordpress:6
    environment:
      WORDPRESS_DB_HOST: db
      WORDPRESS_DB_USER: wordpress
      WORDPRESS_DB_PASSWORD: ${DB_PASSWORD:?put it in .env}
    volumes: ["wordpress:/var/www/html"]
    depends_on: [db]

  db:
    image: mariadb:11
    environment:
      MARIADB_DATABASE: wordpress
      MARIADB_USER: wordpress
      MARIADB_PASSWORD: ${DB_PASSWORD:?put it in .env}
      MARIADB_RANDOM_ROOT_PASSWORD: "1"
    volumes: ["db:/var/lib/mysql"]

volumes:
  caddy:
  redis:
  wordpress:
  db:
