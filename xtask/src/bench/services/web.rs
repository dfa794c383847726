//! nginx, Apache and lighttpd, under wrk.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Service, rate_after};
use crate::bench::child::output;
use crate::command;
use crate::packages::Package;

pub const NGINX_PACKAGES: &[Package] = &[("nginx", "/usr/sbin/nginx"), WRK];
const WRK: Package = ("wrk", "/usr/bin/wrk");
const PAGE: [u8; 1024] = [b'x'; 1024];

pub const NGINX: Service = service(NGINX_PACKAGES, |folder, port| {
    publish(folder, "nginx.conf", &nginx("on", &format!("listen 127.0.0.1:{port};")))?;
    Ok("/usr/sbin/nginx -e stderr -p . -c nginx.conf".into())
});

pub const APACHE: Service = service(&[("apache2-bin", "/usr/sbin/apache2"), WRK], |folder, port| {
    let (here, modules) = (folder.display(), "/usr/lib/apache2/modules");
    // One child with a thread for each connection, so that it neither forks nor drops any while it is measured.
    let settings = format!(
        "LoadModule mpm_event_module {modules}/mod_mpm_event.so
        LoadModule authz_core_module {modules}/mod_authz_core.so
        ServerName localhost\nListen 127.0.0.1:{port}\nDocumentRoot {here}\nMaxKeepAliveRequests 0
        StartServers 1\nServerLimit 1\nThreadsPerChild 32\nMaxRequestWorkers 32\nMinSpareThreads 1
        DefaultRuntimeDir run\nPidFile run/pid\nErrorLog errors\n"
    );
    publish(folder, "apache.conf", &settings)?;
    Ok(format!("/usr/sbin/apache2 -D FOREGROUND -d {here} -f apache.conf"))
});

pub const LIGHTTPD: Service = service(&[("lighttpd", "/usr/sbin/lighttpd"), WRK], |folder, port| {
    let here = folder.display();
    let settings = format!(
        r#"server.bind = "127.0.0.1"
        server.port = {port}
        server.document-root = "{here}"
        server.upload-dirs = ("{here}/run")
        server.max-keep-alive-requests = 65535
        "#
    );
    publish(folder, "lighttpd.conf", &settings)?;
    Ok("/usr/sbin/lighttpd -D -f lighttpd.conf".into())
});

const fn service(packages: &'static [Package], prepare: fn(&Path, u16) -> Result<String>) -> Service {
    Service {
        packages,
        prepare,
        answers: |port| fetch(port).is_ok_and(|reply| reply.ends_with(&[b"\r\n\r\n", &PAGE[..]].concat())),
        warm: |port| (0..20).try_for_each(|_| fetch(port).map(drop)),
        load: |port| request(&format!("-c16 -d1s http://127.0.0.1:{port}/index.html")).map(|(_, rate)| rate),
    }
}

/// Writes the page and a file of settings, and makes `run` for the server's own files.
fn publish(folder: &Path, name: &str, settings: &str) -> Result<()> {
    fs::write(folder.join("index.html"), PAGE)?;
    fs::write(folder.join(name), settings)?;
    fs::create_dir(folder.join("run"))?;
    crate::bench::user::give(&folder.join("run"))
}

fn fetch(port: u16) -> Result<Vec<u8>> {
    let (mut stream, mut reply) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, Vec::new());
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(b"GET /index.html HTTP/1.0\r\n\r\n")?;
    stream.read_to_end(&mut reply).context("cannot read the page")?;
    Ok(reply)
}

/// The configuration of an nginx that serves its folder, and writes only in `run`. `master` is `on` or `off`.
pub fn nginx(master: &str, server: &str) -> String {
    format!(
        "daemon off; master_process {master}; user root; pid run/pid; events {{}}
        http {{ access_log off; keepalive_requests 1000000; client_body_temp_path run; proxy_temp_path run;
        fastcgi_temp_path run; uwsgi_temp_path run; scgi_temp_path run; server {{ root .; {server} }} }}"
    )
}

/// Runs `wrk` with these arguments. Returns how many requests were answered, and how many each second.
pub fn request(arguments: &str) -> Result<(f64, f64)> {
    let report = output(&mut command(&format!("wrk -t1 {arguments}")))?;
    ensure!(!report.contains("Non-2xx"), "some requests failed:\n{report}");
    let count = report.lines().find_map(|line| line.trim().split_once(" requests in")?.0.parse().ok());
    Ok((count.with_context(|| format!("wrk gave no count:\n{report}"))?, rate_after("Requests/sec:", &report)?))
}
