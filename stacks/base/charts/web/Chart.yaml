apiVersion: v2
name: web
description: A small web server, with a generated session key and a migration
version: 0.1.0
