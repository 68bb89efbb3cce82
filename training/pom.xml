<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0"
         xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.gradwire</groupId>
    <artifactId>gradwire-parent</artifactId>
    <version>0.1.0-SNAPSHOT</version>
  </parent>

  <artifactId>gradwire-training</artifactId>
  <description>What every framework adapter needs: replicas, equal starts and epoch ends.</description>

  <dependencies>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-collectives</artifactId>
    </dependency>
  </dependencies>

  <profiles>
    <!-- A quick build compiles no tests, so it has no test jar to depend on. -->
    <profile>
      <id>tests</id>
      <activation>
        <property>
          <name>!quick</name>
        </property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>io.gradwire</groupId>
          <artifactId>gradwire-collectives</artifactId>
          <type>test-jar</type>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
