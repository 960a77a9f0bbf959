# Stand-ins for public images: Debian's packages, with the paths, users, ports and commands that Dockerfiles rely on.
# Each serves every tag, so it has Alpine's apk, adduser and busybox beside Debian's own programs.

FROM scratch AS debian
COPY --from=root / /
COPY --from=certificates machine.crt /usr/local/share/ca-certificates/
COPY --chmod=755 bases/apk bases/adduser /usr/local/sbin/
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive
RUN cat /usr/local/share/ca-certificates/machine.crt >>/etc/ssl/certs/ca-certificates.crt \
 && ln -s adduser /usr/local/sbin/addgroup \
 && printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d \
 && for name in ash httpd nc nslookup ps wget; do ln -s /bin/busybox /usr/bin/$name; done
CMD ["/bin/sh"]

FROM debian AS static-files
RUN useradd --uid 65532 nonroot && mkdir -p /static/etc/ssl/certs && mkdir -m 1777 /static/tmp \
 && cp /etc/passwd /etc/group /static/etc && cp /etc/ssl/certs/ca-certificates.crt /static/etc/ssl/certs

FROM scratch AS static
COPY --from=static-files /static /

FROM debian AS node
COPY --from=nodejs --exclude=*.a --exclude=include --exclude=share --exclude=conda-meta / /opt/node
ENV NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt NPM_CONFIG_PREFIX=/usr/local
RUN ln -s /opt/node/bin/node /opt/node/bin/npm /opt/node/bin/npx /opt/node/bin/corepack /usr/local/bin \
 && useradd --uid 1000 --create-home node && npm install --global yarn@1 && rm -rf /root/.npm
CMD ["node"]

FROM debian AS golang
COPY --from=goroot --exclude=test --exclude=api --exclude=**/testdata --exclude=**/*_test.go / /usr/local/go
ENV GOPATH=/go GOTOOLCHAIN=local PATH=/go/bin:/usr/local/go/bin:$PATH
RUN mkdir -m 1777 /go /go/bin /go/src
WORKDIR /go

FROM debian AS python
RUN apk add python3-pip python3-venv python-is-python3 python3-flask gunicorn && rm /usr/lib/python3*/EXTERNALLY-MANAGED
CMD ["python3"]

FROM debian AS nginx
RUN apk add nginx-light && mkdir -p /var/cache/nginx && useradd --system --uid 101 --non-unique nginx
# Dockerfiles that drop root give their user /var/cache/nginx, where the public image has its temporary files.
RUN rm -r /var/lib/nginx && ln -s /var/cache/nginx /var/lib/nginx \
 && ln -sf /dev/stdout /var/log/nginx/access.log && ln -sf /dev/stderr /var/log/nginx/error.log
COPY <<'END' /etc/nginx/nginx.conf
user nginx;
pid /tmp/nginx.pid;
error_log /dev/stderr;
events {}
http {
  include /etc/nginx/mime.types;
  access_log /dev/stdout;
  include /etc/nginx/conf.d/*.conf;
}
END
COPY <<'END' /etc/nginx/conf.d/default.conf
server {
  listen 80;
  root /usr/share/nginx/html;
}
END
EXPOSE 80
STOPSIGNAL SIGQUIT
CMD ["nginx", "-g", "daemon off;"]

FROM nginx AS nginx-unprivileged
RUN sed -i '/^user /d' /etc/nginx/nginx.conf && sed -i 's/listen 80/listen 8080/' /etc/nginx/conf.d/default.conf \
 && chown nginx /var/cache/nginx
USER 101
EXPOSE 8080

FROM debian AS redis
RUN apk add redis-server
WORKDIR /data
EXPOSE 6379
CMD ["redis-server", "--protected-mode", "no"]

FROM debian AS postgres
RUN mkdir -p /etc/postgresql-common && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.conf \
 && useradd --uid 999 postgres && apk add postgresql-15 \
 && rm -rf /usr/lib/*/libLLVM* /usr/lib/*/libz3* /usr/lib/postgresql/15/lib/bitcode /usr/lib/postgresql/15/lib/llvmjit*
COPY --chmod=755 start-postgres /usr/local/bin/
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/data
EXPOSE 5432
STOPSIGNAL SIGINT
CMD ["start-postgres"]

# What a `# syntax=docker/dockerfile` line asks for.
FROM scratch AS dockerfile
COPY --from=frontend dockerfile-frontend /
LABEL moby.buildkit.frontend.network.none=true
LABEL moby.buildkit.frontend.caps=moby.buildkit.frontend.inputs,moby.buildkit.frontend.subrequests,moby.buildkit.frontend.contexts
ENTRYPOINT ["/dockerfile-frontend"]
